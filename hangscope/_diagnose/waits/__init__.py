"""What threads wait for, who could end each wait, and the graph that joins the two."""
