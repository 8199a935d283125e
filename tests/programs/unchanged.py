"""Programs that know nothing of Paceline. Each makes 50 requests: unchanged.py LIBRARY URL"""

import sys
from concurrent.futures import ThreadPoolExecutor

library, url = sys.argv[1:]
if library == "github":
    import github

    def get(n):
        client = github.Github(base_url=url, retry=0, seconds_between_requests=0)
        assert client.get_user(f"user{n}").login == f"user{n}"

else:

    def get(n):
        __import__(library).get(f"{url}/items/{n}", timeout=30).raise_for_status()


with ThreadPoolExecutor(8) as pool:
    list(pool.map(get, range(50)))
