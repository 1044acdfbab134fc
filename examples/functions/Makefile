# Builds the examples in C and C++. For the one in Rust: cargo build --release --example words
OUT ?= .
FLAGS = -O3 -Wall -Wextra -Wno-missing-field-initializers -Werror -shared -fPIC -I../../include

all: $(OUT)/scalar.so $(OUT)/aggregate.so $(OUT)/table.so $(OUT)/lists.so

$(OUT)/%.so: %.c ../../include/nyala_udf.h
	$(CC) $(FLAGS) -o $@ $<

$(OUT)/%.so: %.cpp ../../include/nyala_udf.h
	$(CXX) $(FLAGS) -o $@ $<
