# Sorting a block by the shards of its keys. The hash is the same in every process, and so is the order of
# the results. Keys that are built to share a shard only lose the gain of having several.

cpdef enum:  # from core/spec.py
    SHARDS = 32

cdef Cell SHARD_SEEDS = Cell(0x2D358DCCAA6C78A5ULL, 0x8BB84B93962EACC9ULL)


cdef inline uint8_t shard_of(const Cell* cell, const char* arena) noexcept nogil:
    return (seeded_hash(cell, arena, SHARD_SEEDS) * GOLDEN_RATIO >> 32) * SHARDS >> 32


def shards_of(Keys keys not None):
    if keys.objects is not None:
        raise ValueError("these keys have no shards")
    cdef Ints shards = new_ints(keys.length)
    cdef Py_ssize_t at
    for at in range(keys.length):
        shards.items()[at] = shard_of(keys.cells() + at, keys.arena.data)
    return shards


@cython.final
cdef class Sorter:
    """Moves each item of a column to the next place of its shard. The writes go to few cache lines."""

    cdef uint8_t* shards
    cdef Py_ssize_t length
    cdef Py_ssize_t starts[SHARDS + 1]
    cdef size_t arena_starts[SHARDS + 1]

    def __cinit__(self, Keys keys not None):
        self.length, self.shards = keys.length, <uint8_t*>zeroed(keys.length + 1)
        with nogil:
            self.count(keys.run(0, keys.length))

    def __dealloc__(self):
        sc_free(self.shards)

    cdef void count(self, KeyRun keys) noexcept nogil:
        cdef uint8_t* shards = self.shards
        cdef Py_ssize_t at
        cdef uint8_t shard
        for at in range(keys.count):
            shard = shards[at] = shard_of(keys.cells + at, keys.arena)
            self.starts[shard + 1] += 1
            if form_of(keys.cells + at) >= LONG_TEXT:
                self.arena_starts[shard + 1] += <uint32_t>keys.cells[at].high
        for at in range(SHARDS):
            self.starts[at + 1] += self.starts[at]
            self.arena_starts[at + 1] += self.arena_starts[at]

    cdef void move_keys(self, KeyRun keys, Cell* cells, char* arena) noexcept nogil:
        cdef Py_ssize_t[SHARDS + 1] places = self.starts
        cdef size_t[SHARDS + 1] offsets = self.arena_starts
        cdef const uint8_t* shards = self.shards
        cdef Py_ssize_t at, place
        cdef Cell cell
        for at in range(keys.count):
            cell, place = keys.cells[at], places[shards[at]]
            if form_of(&cell) >= LONG_TEXT:
                copy_long(arena + offsets[shards[at]], keys.arena + cell.low, <uint32_t>cell.high)
                cell.low = offsets[shards[at]]
                offsets[shards[at]] += <uint32_t>cell.high
            places[shards[at]], cells[place] = place + 1, cell
            sc_prefetch(cells + place + 8)

    cdef void move_words(self, const int64_t* words, int64_t* target) noexcept nogil:
        """Without `words`, each item is its own position."""
        cdef Py_ssize_t[SHARDS + 1] places = self.starts
        cdef const uint8_t* shards = self.shards
        cdef Py_ssize_t at, place
        for at in range(self.length):
            place = places[shards[at]]
            places[shards[at]], target[place] = place + 1, words[at] if words else at
            sc_prefetch(target + place + 16)

    cdef void move_tags(self, const uint8_t* tags, uint8_t* target) noexcept nogil:
        cdef Py_ssize_t[SHARDS + 1] places = self.starts
        cdef const uint8_t* shards = self.shards
        cdef Py_ssize_t at, place, length = self.length
        if length and memcmp(tags, tags + 1, length - 1) == 0:
            memset(target, tags[0], length)
            return
        for at in range(length):
            place = places[shards[at]]
            places[shards[at]], target[place] = place + 1, tags[at]

    cdef Keys sorted_keys(self, Keys keys):
        cdef Keys made = new_keys(self.length)
        reserve(&made.arena, self.arena_starts[<int>SHARDS])
        made.length, made.kinds, made.arena.size = self.length, keys.kinds, self.arena_starts[<int>SHARDS]
        with nogil:
            self.move_keys(keys.run(0, self.length), made.cells(), made.arena.data)
        return made

    cdef Values sorted_values(self, Values values):
        check_range(self.length, len(values), self.length)
        cdef Values made = new_values(self.length)
        made.objects, made.texts = values.objects, values.texts
        with nogil:
            self.move_words(values.words(), made.words())
            self.move_tags(values.tags(), made.tags())
        return made

    cdef Ints sorted_ints(self, Ints given):
        """Without `given`, the position that each item had."""
        cdef Ints made = new_ints(self.length)
        cdef const int64_t* words = NULL
        if given is not None:
            check_range(self.length, given.length, self.length)
            words = given.items()
        with nogil:
            self.move_words(words, made.items())
        return made


def sorted_by_shard(block, bint with_origins):
    if (<Keys?>block.keys).objects is not None:
        return block
    cdef Sorter sorter = Sorter(block.keys)
    return Block(
        sorter.sorted_keys(block.keys),
        [sorter.sorted_values(values) for values in block.columns],
        None if block.times is None else sorter.sorted_ints(block.times),
        None if block.places is None else sorter.sorted_ints(block.places),
        block.arrived,
        [sorter.starts[at] for at in range(SHARDS + 1)],
        sorter.sorted_ints(None) if with_origins else None,
    )
