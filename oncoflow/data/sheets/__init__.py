"""Reading CSV and Excel sheets, and finding their columns."""
