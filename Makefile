BUILD ?= build
CUDA ?= 1
PACKAGES = libprotobuf-c hdf5 zlib sentencepiece libpcre2-8 libutf8proc jansson libcurl
CFLAGS ?= -O2 -g
FLAGS = -I. -I$(BUILD) -D_GNU_SOURCE -Wall -Wextra -MMD -fopenmp $(shell pkg-config --cflags $(PACKAGES))
LIBS = $(shell pkg-config --libs $(PACKAGES)) -fopenmp -lstdc++ -lm -ldl -lpthread
PROTO = $(patsubst proto/%.proto,$(BUILD)/proto/%.pb-c.c,$(wildcard proto/*.proto))
SOURCES = $(shell find base kernels engine weights -name '*.c' -o -name '*.cc')
OBJECTS = $(SOURCES:%=$(BUILD)/%.o) $(PROTO:%=%.o)
$(BUILD)/xfrun: $(patsubst %,$(BUILD)/%.o,$(shell find cli -name '*.c')) $(BUILD)/libxfrun.a
	$(CC) -o $@ $^ $(LIBS)
$(BUILD)/test/%: $(BUILD)/test/%.c.o $(BUILD)/libxfrun.a
	$(CC) -o $@ $^ $(LIBS) -lcmocka
$(BUILD)/libxfrun.a: $(OBJECTS)
	rm -f $@ && ar rcs $@ $^
$(BUILD)/proto/%.pb-c.c: proto/%.proto
	@mkdir -p $(@D) && protoc-c -Iproto --c_out=$(@D) $<
$(BUILD)/proto/%.c.o: $(BUILD)/proto/%.c
	$(CC) -std=c11 $(FLAGS) $(CFLAGS) -c -o $@ $<
$(BUILD)/%.c.o: %.c | $(PROTO)
	@mkdir -p $(@D) && $(CC) -std=c11 $(FLAGS) $(CFLAGS) -c -o $@ $<
$(BUILD)/%.cc.o: %.cc
	@mkdir -p $(@D) && $(CXX) -std=c++17 $(FLAGS) $(CFLAGS) -c -o $@ $<
.SECONDARY:
-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
