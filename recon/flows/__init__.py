"""Follows money through several feeds. Each leg of a flow is an ordinary reconciliation, and the trace joins them."""
