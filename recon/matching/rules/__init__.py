"""The kinds of rule. Each picks its terms and its search."""
