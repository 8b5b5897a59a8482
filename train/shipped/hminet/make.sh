#!/bin/sh
# Make this shipped model again, in FOLDER/run: make.sh FOLDER. Running it again resumes.
set -eu
here=$(dirname -- "$0") folder=$1
shearsim generate harmonic "$folder/harmonic.zarr"
shearsim generate "$here/recipes/chirp.toml" "$folder/chirp.zarr" --seed 1
shearsim generate "$here/recipes/plain.toml" "$folder/plain.zarr" --seed 2
shearsim train "$folder/harmonic.zarr" "$folder/run" --settings "$here/settings.toml" \
    --mix "$folder/chirp.zarr" --mix "$folder/plain.zarr"
