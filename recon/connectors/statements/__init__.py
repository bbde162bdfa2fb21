"""Reads bank statements: camt.052/053/054, MT940/942, BAI2 and OFX. `files.py` is the way in."""
