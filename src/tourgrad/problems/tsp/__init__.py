"""The travelling salesman problem: instances, edge metrics, costs, optima and pictures."""
