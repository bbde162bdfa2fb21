from recon.keys import keys_of, normalized, reference_text

__all__ = ["keys_of", "normalized", "reference_text"]
