"""What a probe says: events, the report that they fold into, and ways to show it. No torch."""
