"""The parts of make_lightseq_fixtures.py."""
