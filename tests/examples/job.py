"""The program that the docs run under a proxy."""

import os
import urllib.request

for number in range(1, 13):
    base = os.environ.get("API_URL", "https://api.example.com")
    urllib.request.urlopen(f"{base}/orders/{number}").close()
