"""What ``ckpt doctor`` checks. A check reports what is wrong and how to fix it, and does not raise."""
