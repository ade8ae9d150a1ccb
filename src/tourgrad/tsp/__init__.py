"""The problem: instances, edge metrics, costs, proved optima and file formats."""
