"""Generated fabrics whose truth is known, as judges of the RDMA report."""
