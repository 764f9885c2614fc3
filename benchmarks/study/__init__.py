"""The papers' claims, put to the test with ``small`` models. See docs/results.md."""
