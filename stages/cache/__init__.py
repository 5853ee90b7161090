"""Answers kept between runs."""
