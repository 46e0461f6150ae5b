meshc_test(many_programs_test.c meshc::compiler meshc::runtime)
