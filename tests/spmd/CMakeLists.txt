meshc_test(route_test.c meshc_spmd)
