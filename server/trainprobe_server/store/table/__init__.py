"""The runs table: searching, sorting, grouping and exporting."""
