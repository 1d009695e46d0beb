# The hash table: open addressing over slots of (32 bits of hash, row + 1), at most half full.
# A key's home slot is the top bits of its hash, so growing reads the old slots in order and no keys.

cdef enum:
    STAGE = 2048  # keys hashed together
    CACHED_KEYS = 16384  # a table with fewer is in the processor's cache and gains nothing from prefetching

# Seeded in each process, so that no input can be built to collide.
cdef uint64_t SEED_LOW = int.from_bytes(os.urandom(8), "little")
cdef uint64_t SEED_HIGH = int.from_bytes(os.urandom(8), "little")


cdef inline uint32_t table_hash(const Cell* cell, const char* arena) noexcept nogil:
    cdef uint64_t low = cell.low, high = cell.high
    cdef const char* data
    cdef const char* last
    if form_of(cell) >= LONG_TEXT:
        data = arena + cell.low
        last = data + <uint32_t>cell.high - 16
        while data < last:
            high = sc_fold(sc_load64(data) ^ SEED_LOW, sc_load64(data + 8) ^ SEED_HIGH ^ high)
            data += 16
        low, high = sc_load64(last), sc_load64(last + 8) ^ high
    return sc_fold(low ^ SEED_LOW, high ^ SEED_HIGH) * 0x9E3779B97F4A7C15ULL >> 32


cdef inline bint same_key(
    const Cell* a, const char* a_arena, const Cell* b, const char* b_arena
) noexcept nogil:
    if a.high != b.high:
        return False
    if form_of(a) < LONG_TEXT:
        return a.low == b.low
    return memcmp(a_arena + a.low, b_arena + b.low, <uint32_t>a.high) == 0


@cython.final
cdef class KeyIndex:
    cdef readonly Keys keys
    cdef uint64_t* slots
    cdef int bits  # there are 2**bits slots
    cdef uint32_t hash_mask
    cdef dict rows  # takes over from the slots once keys are objects

    def __cinit__(self, uint32_t hash_mask=0xFFFFFFFF):
        """Tests pass a mask of 0 to make every key collide."""
        self.keys = new_keys(0)
        self.hash_mask = hash_mask

    def __dealloc__(self):
        PyMem_RawFree(self.slots)

    def nbytes(self):
        if self.rows is not None:
            return self.keys.nbytes() + self.rows.__sizeof__() + 32 * len(self.rows)
        return self.keys.nbytes() + (<size_t>8 << self.bits)

    cdef int make_room(self, uint64_t count) except -1 nogil:
        """Small tables are kept sparser, since there a mispredicted probe is the main cost."""
        cdef uint64_t needed = max(2 * count, min(8 * count, <uint64_t>4 * CACHED_KEYS), <uint64_t>16)
        cdef uint64_t at, home, mask
        cdef int bits = self.bits
        reserve(&self.keys.cell_buffer, sizeof(Cell) * count)
        if needed <= <uint64_t>1 << bits:
            return 0
        while needed > <uint64_t>1 << bits:
            bits += 1
        cdef uint64_t* slots = <uint64_t*>PyMem_RawMalloc(<size_t>8 << bits) if bits <= 32 else NULL
        if slots == NULL:
            with gil:
                raise MemoryError("no room for more keys in one table; pass memory_limit= to spill")
        sc_prefer_huge_pages(slots, <size_t>8 << bits)
        memset(slots, 0, <size_t>8 << bits)
        mask = (<uint64_t>1 << bits) - 1
        for at in range(<uint64_t>1 << self.bits if self.slots else 0):
            if self.slots[at]:
                home = self.slots[at] >> 64 - bits
                while slots[home]:
                    home = home + 1 & mask
                slots[home] = self.slots[at]
        PyMem_RawFree(self.slots)
        self.slots, self.bits = slots, bits
        return 0

    cdef inline uint64_t* probe(self, const Cell* cell, const char* arena, uint32_t hashed) noexcept nogil:
        """The key's slot, or the empty one where it belongs."""
        cdef uint64_t at = hashed >> 32 - self.bits, slot = self.slots[at]
        while slot and not (
            slot >> 32 == hashed
            and same_key(cell, arena, self.keys.cells() + <uint32_t>slot - 1, self.keys.arena.data)
        ):
            at = at + 1 & (<uint64_t>1 << self.bits) - 1
            slot = self.slots[at]
        return self.slots + at

    cdef Py_ssize_t lookup_known(self, const Cell* cells, Py_ssize_t count, int64_t* rows) noexcept nogil:
        """How many keys in a row are short and already here. The tight loop for tables in cache."""
        cdef const uint64_t* slots = self.slots
        cdef const Cell* held = self.keys.cells()
        cdef int shift = 32 - self.bits
        cdef uint32_t hash_mask = self.hash_mask, row
        cdef uint64_t home, mask = (<uint64_t>1 << self.bits) - 1
        cdef Py_ssize_t at
        cdef Cell cell
        for at in range(count):
            cell = cells[at]
            if form_of(&cell) >= LONG_TEXT:
                return at
            home = (table_hash(&cell, NULL) & hash_mask) >> shift
            while True:
                row = <uint32_t>slots[home]
                if row == 0:
                    return at
                if held[row - 1].low == cell.low and held[row - 1].high == cell.high:
                    break
                home = home + 1 & mask
            rows[at] = row - 1
        return count

    cdef inline void prefetch_key(self, uint32_t hashed) noexcept nogil:
        """Nearly every key is in its home slot or the next. Choosing between them needs no branch."""
        cdef uint64_t at = hashed >> 32 - self.bits
        cdef uint64_t slot = self.slots[at + (self.slots[at] >> 32 != hashed) & (<uint64_t>1 << self.bits) - 1]
        sc_prefetch(self.keys.cells() + ((<uint32_t>slot - 1) & -<uint32_t>(slot >> 32 == hashed and slot != 0)))

    cdef Py_ssize_t lookup_cells(
        self, const Cell* cells, const char* arena, Py_ssize_t count, Py_ssize_t limit, int64_t* rows
    ) except -1 nogil:
        cdef uint32_t hashes[STAGE]
        cdef Py_ssize_t done = 0, size, at
        cdef uint64_t* slot
        cdef bint is_large
        while done < count:
            is_large = self.keys.length >= CACHED_KEYS
            if self.keys.length and not is_large:
                done += self.lookup_known(cells + done, count - done, rows + done)
            size = min(count - done, <Py_ssize_t>(STAGE if is_large else STAGE // 8), self.keys.length + 8)
            self.make_room(self.keys.length + size)
            for at in range(size):
                hashes[at] = table_hash(cells + done + at, arena) & self.hash_mask
            for at in range(min(size, <Py_ssize_t>(2 * LOOKAHEAD))):
                sc_prefetch(self.slots + (hashes[at] >> 32 - self.bits))
            for at in range(size):
                if is_large and at + 2 * LOOKAHEAD < size:
                    sc_prefetch(self.slots + (hashes[at + 2 * LOOKAHEAD] >> 32 - self.bits))
                if is_large and at + LOOKAHEAD < size:
                    self.prefetch_key(hashes[at + LOOKAHEAD])
                slot = self.probe(cells + done, arena, hashes[at])
                if slot[0] == 0:
                    if self.keys.length >= limit:
                        return done
                    self.keys.append_cell(cells + done, arena)
                    slot[0] = <uint64_t>hashes[at] << 32 | <uint64_t>self.keys.length
                rows[done] = <uint32_t>slot[0] - 1
                done += 1
        return done

    cdef bint can_use_cells(self, Keys keys) except -1:
        """If not, move to a dict for good: only Python knows which objects are equal."""
        if self.rows is None and (keys.objects is not None or kinds_clash(keys.kinds | self.keys.kinds)):
            self.keys.become_objects()
            self.rows = dict(zip(self.keys.objects, range(self.keys.length)))
            PyMem_RawFree(self.slots)
            self.slots, self.bits = NULL, 0
        return self.rows is None

    def lookup(self, Keys keys not None, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t limit):
        check_range(start, stop, keys.length)
        if keys is self.keys:  # making room would move the cells that are being read
            keys = keys.take(counting(0, stop))
        cdef Ints rows = new_ints(stop - start)
        cdef Py_ssize_t count = stop - start
        cdef const Cell* cells
        if not self.can_use_cells(keys):
            count = self.lookup_objects(keys, start, stop, limit, rows)
        elif count:
            self.keys.kinds |= keys.kinds
            cells = keys.cells() + start
            if count < LONG_LOOP:
                count = self.lookup_cells(cells, keys.arena.data, count, limit, rows.items())
            else:
                with nogil:
                    count = self.lookup_cells(cells, keys.arena.data, count, limit, rows.items())
        rows.length, rows.bound = count, self.keys.length
        return rows

    cdef Py_ssize_t lookup_objects(
        self, Keys keys, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t limit, Ints rows
    ) except -1:
        cdef Py_ssize_t at
        for at in range(start, stop):
            key = keys.get(at)
            row = self.rows.get(key)
            if row is None:
                if self.keys.length >= limit:
                    return at - start
                row = self.rows[key] = self.keys.length
                self.keys.append_object(key)
            rows.items()[at - start] = row
        return stop - start

    def find(self, Keys keys not None):
        if not self.can_use_cells(keys):
            return Ints.of([self.rows.get(key, -1) for key in keys.tolist()])
        cdef Ints rows = new_ints(keys.length)
        cdef const Cell* cell
        cdef Py_ssize_t at
        cdef uint32_t hashed
        self.make_room(self.keys.length)
        for at in range(keys.length):
            cell = keys.cells() + at
            hashed = table_hash(cell, keys.arena.data) & self.hash_mask
            rows.items()[at] = <int64_t><uint32_t>self.probe(cell, keys.arena.data, hashed)[0] - 1
        return rows
