# DDSketch and HyperLogLog, as specified by core/sketches.py. Each row is a small hash map of
# entries `bucket << COUNT_BITS | count`; a HyperLogLog that fills up becomes an array of registers.

cpdef enum:  # from core/encoding.py and core/sketches.py
    COUNT_BITS = 45
    REGISTERS = 16384
    RANK_BITS = 50

cdef enum:
    DENSE = 0  # in place of a capacity

cdef struct Sketch:
    uint32_t used
    uint32_t capacity  # a power of two; that many entries follow this header

cdef struct Bounds:
    double least, greatest

cdef uint64_t COUNT_MASK = (<uint64_t>1 << COUNT_BITS) - 1
cdef double LOG_GROWTH = sketches.LOG_GROWTH
cdef int64_t UNIT_STEP = sketches.UNIT_STEP
cdef int64_t INFINITE_STEP = sketches.INFINITE_STEP
cdef int64_t ZERO_BUCKET = sketches.ZERO_BUCKET
cdef int64_t NAN_BUCKET = sketches.NAN_BUCKET


cdef inline uint64_t value_entry(double value) noexcept nogil:
    cdef int64_t step, bucket = NAN_BUCKET if value != value else ZERO_BUCKET
    if value == value and value != 0:
        step = INFINITE_STEP if isinf(value) else UNIT_STEP + <int64_t>ceil(log(fabs(value)) / LOG_GROWTH)
        bucket += step if value > 0 else -step
    return <uint64_t>bucket << COUNT_BITS | 1


cdef inline uint64_t hash_entry(uint64_t hashed) noexcept nogil:
    cdef uint64_t rank = 1
    while rank <= RANK_BITS and not hashed >> RANK_BITS - rank & 1:
        rank += 1
    return hashed >> RANK_BITS << COUNT_BITS | rank


cdef inline uint64_t entry_at(const Sketch* sketch, uint64_t at) noexcept nogil:
    """The entry in one of the sketch's `extent` places, or 0."""
    cdef const uint8_t* registers = <const uint8_t*>(sketch + 1)
    if sketch.capacity != DENSE:
        return (<const uint64_t*>(sketch + 1))[at]
    return at << COUNT_BITS | registers[at] if registers[at] else 0


cdef inline uint64_t extent(const Sketch* sketch) noexcept nogil:
    return 0 if sketch == NULL else REGISTERS if sketch.capacity == DENSE else sketch.capacity


cdef inline size_t sketch_bytes(uint32_t capacity) noexcept nogil:
    return sizeof(Sketch) + (<size_t>REGISTERS if capacity == DENSE else <size_t>8 * capacity)


@cython.final
cdef class SketchStates(States):
    cdef Buffer buffer  # a pointer for each row, NULL until it has a value
    cdef Buffer bounds_buffer  # for Quantile, the Bounds of each row

    def __dealloc__(self):
        cdef Py_ssize_t row
        for row in range(self.length):
            free((<Sketch**>self.buffer.data)[row])
        sc_free(self.buffer.data)
        sc_free(self.bounds_buffer.data)

    cdef inline Sketch** sketches(self) noexcept nogil:
        return <Sketch**>self.buffer.data

    cdef inline Bounds* bounds(self, int64_t row) noexcept nogil:
        return <Bounds*>self.bounds_buffer.data + row

    cdef inline void widen(self, int64_t row, double least, double greatest) noexcept nogil:
        if least < self.bounds(row).least:
            self.bounds(row).least = least
        if greatest > self.bounds(row).greatest:
            self.bounds(row).greatest = greatest

    def nbytes(self):
        cdef size_t size = 24 * self.length + self.bounds_buffer.size
        cdef Py_ssize_t row
        for row in range(self.length):
            size += sketch_bytes(self.sketches()[row].capacity) if self.sketches()[row] else 0
        return size

    cdef int grow(self, Py_ssize_t length) except -1 nogil:
        cdef Bounds empty = Bounds(INFINITY, -INFINITY)
        reserve(&self.buffer, sizeof(Sketch*) * length)
        while self.kind == QUANTILE and self.bounds_buffer.size < sizeof(Bounds) * length:
            extend(&self.bounds_buffer, &empty, sizeof(Bounds))
        memset(self.sketches() + self.length, 0, sizeof(Sketch*) * (length - self.length))
        self.length = length
        return 0

    cdef inline void place_entry(self, Sketch* sketch, uint64_t entry) noexcept nogil:
        cdef uint64_t* entries = <uint64_t*>(sketch + 1)
        cdef uint8_t* registers = <uint8_t*>(sketch + 1)
        cdef uint64_t bucket = entry >> COUNT_BITS
        if sketch.capacity == DENSE:
            registers[bucket] = max(registers[bucket], <uint8_t>entry)
            return
        cdef uint64_t at = bucket * 0x9E3779B97F4A7C15ULL >> 32 & sketch.capacity - 1
        while entries[at] and entries[at] >> COUNT_BITS != bucket:
            at = at + 1 & sketch.capacity - 1
        sketch.used += entries[at] == 0
        if self.kind == QUANTILE:
            entry = bucket << COUNT_BITS | min((entries[at] & COUNT_MASK) + (entry & COUNT_MASK), COUNT_MASK)
        entries[at] = max(entries[at], entry)

    cdef inline int add_entry(self, int64_t row, uint64_t entry) except -1 nogil:
        cdef Sketch* sketch = self.sketches()[row]
        if sketch == NULL or sketch.capacity != DENSE and 2 * sketch.used >= sketch.capacity:
            self.enlarge(row)
        self.place_entry(self.sketches()[row], entry)
        return 0

    cdef int enlarge(self, int64_t row) except -1 nogil:
        cdef Sketch* old = self.sketches()[row]
        cdef uint32_t capacity = 2 * old.capacity if old else 4
        cdef uint64_t at
        if self.kind == APPROX_DISTINCT and 8 * capacity >= REGISTERS:
            capacity = DENSE
        cdef Sketch* sketch = <Sketch*>calloc(1, sketch_bytes(capacity))
        if sketch == NULL:
            out_of_memory()
        sketch.capacity = capacity
        for at in range(extent(old)):
            if entry_at(old, at):
                self.place_entry(sketch, entry_at(old, at))
        self.sketches()[row] = sketch
        free(old)
        return 0

    cdef Py_ssize_t fold_unboxed(self, const BlockPart* part, Py_ssize_t start) except -1 nogil:
        cdef Py_ssize_t at
        cdef double real
        for at in range(start, part.count):
            if part.first.tags[at] == NONE:
                continue
            if self.kind == QUANTILE:
                real = as_real(part.first.tags[at], part.first.words[at]) + 0.0  # turns -0.0 into 0.0
                self.add_entry(part.rows[at], value_entry(real))
                self.widen(part.rows[at], real, real)
            else:
                self.add_entry(part.rows[at], hash_entry(part.first.words[at]))
        return part.count

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        cdef SketchStates source = <SketchStates?>other
        cdef Py_ssize_t at
        with nogil:
            for at in range(rows.length):
                self.merge_row(rows.items()[at], source, picks.items()[at])
        return 0

    cdef int merge_row(self, int64_t row, SketchStates source, int64_t pick) except -1 nogil:
        cdef const Sketch* incoming = source.sketches()[pick]
        cdef uint64_t place
        if incoming and incoming == self.sketches()[row]:
            with gil:
                raise ValueError("a sketch cannot be merged into itself")
        for place in range(extent(incoming)):
            if entry_at(incoming, place):
                self.add_entry(row, entry_at(incoming, place))
        if self.kind == QUANTILE:
            self.widen(row, source.bounds(pick).least, source.bounds(pick).greatest)
        return 0

    cdef int release_row(self, int64_t row) except -1:
        free(self.sketches()[row])
        self.sketches()[row] = NULL
        return 0

    cdef Py_ssize_t values_in(self, int64_t row) except -1:
        return extent(self.sketches()[row])

    def detach(self):
        """Taking a sketch copies it."""

    cdef object state(self, Py_ssize_t row):
        cdef const Sketch* sketch = self.sketches()[row]
        cdef uint64_t at
        if sketch and sketch.capacity == DENSE:
            return bytearray(to_bytes(sketch + 1, REGISTERS))
        counts = {
            entry_at(sketch, at) >> COUNT_BITS: entry_at(sketch, at) & COUNT_MASK
            for at in range(extent(sketch)) if entry_at(sketch, at)
        }
        if self.kind == QUANTILE:
            return [counts, self.bounds(row).least, self.bounds(row).greatest]
        return counts

    def finish(self, key_at):
        return Values.of([self.finished(self.state(row), row, key_at) for row in range(self.length)])

    def store(self):
        cdef Ints words = new_ints(0)
        cdef Py_ssize_t row, head
        cdef uint64_t at
        for row in range(self.length):
            head = words.length
            words.append(0)
            for at in range(extent(self.sketches()[row])):
                if entry_at(self.sketches()[row], at):
                    words.append(entry_at(self.sketches()[row], at))
            words.items()[head] = words.length - head - 1
        if self.kind == QUANTILE:
            return [words.tobytes(), to_bytes(self.bounds(0), sizeof(Bounds) * self.length)], []
        return [words.tobytes()], []

    def load(self, stored):
        (data, *bounds), _ = stored
        cdef Ints words = Ints.frombytes(data)
        cdef Py_ssize_t at = 0, left = 0
        cdef uint64_t entry, buckets = NAN_BUCKET + 1 if self.kind == QUANTILE else REGISTERS
        cdef uint64_t most = COUNT_MASK if self.kind == QUANTILE else RANK_BITS + 1
        for at in range(words.length):
            entry = words.items()[at]
            if left == 0 and entry < <uint64_t>(words.length - at):
                left = entry
                self.resize(self.length + 1)
            elif left and entry >> COUNT_BITS < buckets and 0 < entry & COUNT_MASK <= most:
                self.add_entry(self.length - 1, entry)
                left -= 1
            else:
                raise ValueError("a stored sketch is malformed")
        if list(map(len, bounds)) != ([sizeof(Bounds) * self.length] if self.kind == QUANTILE else []):
            raise ValueError("stored sketches differ in number from their bounds")
        if bounds:
            fill(&self.bounds_buffer, bounds[0], sizeof(Bounds))
