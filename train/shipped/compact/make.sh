#!/bin/sh
# Make this shipped model again, in FOLDER/run: make.sh FOLDER. Running it again resumes.
set -eu
here=$(dirname -- "$0") folder=$1 seed=0
for name in inclusions plain stiff soft; do
    seed=$((seed + 1))
    shearsim generate "$here/recipes/$name.toml" "$folder/$name.zarr" --seed $seed
done
shearsim train "$folder/inclusions.zarr" "$folder/run" --settings "$here/settings.toml" \
    --mix "$folder/plain.zarr" --mix "$folder/stiff.zarr" --mix "$folder/soft.zarr"
