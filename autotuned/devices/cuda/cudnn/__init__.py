"""cuDNN 9, through its backend graph API."""
