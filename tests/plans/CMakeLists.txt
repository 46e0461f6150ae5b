meshc_test(pack_test.c meshc_passes)
