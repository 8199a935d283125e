# Issues and comments by Paceline, as JSON Lines. Its argument is the URL.
"$PACELINE" export "$1/issues" -o issues.jsonl
"$PACELINE" export "$1/issues/{id}/comments" --for-each issues.jsonl -o comments.jsonl
