"""The work of `recon init`. `propose.py` is the way in."""
