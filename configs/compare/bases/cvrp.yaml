# A study on the CVRP of 20 customers.
problem: cvrp
