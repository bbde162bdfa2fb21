"""What a delivery means for the stored rows: which are new, corrected, voided or withdrawn."""
