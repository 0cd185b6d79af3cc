#!/bin/bash
# One process for each GPU, on several hosts: sbatch distributed.sbatch EXPERIMENT.toml DIR
# DIR must be on a file system that all hosts share. Submit it again to finish what is left.
#SBATCH --job-name=mcjax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --time=04:00:00
#SBATCH --requeue

srun mcjax run "$1" --out "$2" --device gpu --distributed
