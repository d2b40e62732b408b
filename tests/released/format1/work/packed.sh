#!/bin/bash
#SBATCH --job-name=packed
#SBATCH --mem=100M
#SBATCH --time=5
echo "tile BOX begins"
[[ BOX == 11 && ! -e mended ]] && exit 4
(( BOX > 13 )) && until [ -e open ]; do sleep 0.1; done
echo "tile $TILE" > packed/tileBOX.txt
