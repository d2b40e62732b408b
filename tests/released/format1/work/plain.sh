#!/bin/bash
#SBATCH --job-name=plain
#SBATCH --mem=100M
#SBATCH --time=5
echo "tile BOX begins"
[[ -e mended ]] || case BOX in 2) echo half > plain/tile2.txt; echo bad input; exit 3;; 3) exit 0; esac
(( BOX == 7 )) && until [ -e seven ]; do sleep 0.1; done
(( BOX > 7 )) && until [ -e open ]; do sleep 0.1; done
echo "tile $TILE" > plain/tileBOX.txt
