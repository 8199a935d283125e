#!/bin/sh
# Does each step with one command, on its default settings: commands.sh curl|git STEP...
set -eu
command=$1
shift
for step; do
    case $command-$step in
    curl-write*) curl --fail --silent --show-error --json "{\"name\": \"$step\"}" "$API_URL/items" ;;
    curl-*) curl --fail --silent --show-error "$API_URL/items/$step" ;;
    git-*) git ls-remote "$API_URL/$step.git" ;;
    esac
done
