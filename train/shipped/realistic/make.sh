#!/bin/sh
# Make this shipped model again, in FOLDER/run: make.sh FOLDER. Running it again resumes.
set -eu
here=$(dirname -- "$0") folder=$1 seed=10
for name in inclusions plain round soft stiff; do
    seed=$((seed + 1))
    shearsim generate "$here/recipes/$name.toml" "$folder/$name.zarr" --seed $seed
done
shearsim train "$folder/inclusions.zarr" "$folder/run" --settings "$here/settings.toml" \
    --mix "$folder/plain.zarr" --mix "$folder/round.zarr" \
    --mix "$folder/soft.zarr" --mix "$folder/stiff.zarr"
