"""What a trainer will teach: its labels, and whether the stop token's row can learn.

These checks need the trainer in memory, so `api/trainer.py` runs them and no suite does.
"""
