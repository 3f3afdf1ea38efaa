"""Assembling a posterior, drawing mocks, driving chains, and storing and reopening them."""
