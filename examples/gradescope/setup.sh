#!/usr/bin/env bash
# Gradescope runs this once, when it builds the autograder's image.
set -euo pipefail

apt-get update
apt-get install --yes gcc binutils curl python3-venv
python=python3
if ! python3 -c 'import tomllib'; then  # older than 3.11, as in Ubuntu 22.04
    apt-get install --yes python3.11-venv
    python=python3.11
fi
$python -m venv /opt/mlpbench
/opt/mlpbench/bin/pip install /autograder/source/mlpbench-*.whl
export PATH="/opt/mlpbench/bin:$PATH"

# The task's compiler, then a line for each of its languages.
needed=$(python -c '
from pathlib import Path
from mlpbench.grading.task import read_task
task = read_task(Path("/autograder/source/task.toml"))
print(task.compiler.split()[0], *task.languages, sep="\n")')

for each in $needed; do
    case $each in
        clang*) apt-get install --yes "$each" "libomp${each#clang}-dev" ;;
        gcc-*) apt-get install --yes "$each" "g++${each#gcc}" ;;
        C++) apt-get install --yes g++ ;;
        Rust) apt-get install --yes rustc ;;
        Go) apt-get install --yes golang-go ;;
        Java) apt-get install --yes openjdk-17-jdk-headless ;;
        JavaScript)  # Ubuntu 22.04's own Node.js is too old
            curl --fail --location https://nodejs.org/dist/v22.11.0/node-v22.11.0-linux-x64.tar.gz |
                tar --extract --gzip --strip-components 1 --directory /usr/local ;;
    esac
done
