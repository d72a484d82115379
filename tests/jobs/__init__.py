"""Tests of naming the guilty rank, and a model of a job that they share with the benchmark."""
