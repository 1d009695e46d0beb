"""Arrow data in and out, through its C interfaces."""
