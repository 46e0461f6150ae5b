meshc_test(guard_test.c meshc_compiler)
