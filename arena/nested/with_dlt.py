"""Issues and comments by dlt's REST API source, as JSON Lines. Its arguments: URL [parallel]."""

import sys

import dlt
from dlt.sources.rest_api import rest_api_source

source = rest_api_source(
    {
        "client": {"base_url": sys.argv[1]},
        "resources": [
            "issues",
            {
                "name": "comments",
                "endpoint": "issues/{resources.issues.id}/comments",
                "include_from_parent": ["id"],
                "parallelized": "parallel" in sys.argv,
            },
        ],
    }
)
dlt.pipeline("issues", destination=dlt.destinations.filesystem("out")).run(source)
