"""The baselines: plain PyTorch in the style of published captioning code.

Images are encoded once and then repeated for each caption or beam, the head runs at every step,
and CIDEr-D uses dictionaries. A capblocks module only lends its parameters; none of its code runs.
"""
