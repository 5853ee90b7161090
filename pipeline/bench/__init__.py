"""Comparing providers: their quality, with a verdict, and their throughput under load.

trial (what is asked, and the caps) → contest (the sending) → scores (queries/bench/) → verdict
"""
