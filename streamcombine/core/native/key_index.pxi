# The hash table: open addressing over slots of (32 bits of hash, row + 1), at most half full.
# A key's home slot is the top bits of its hash, so growing reads the old slots in order and no keys.

cdef enum:
    STAGE = 2048  # keys hashed together
    SMALL_STAGE = 256
    ONLY_FIND = -1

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


cdef inline uint64_t slots_for(uint64_t count) noexcept nogil:
    """Small tables are kept sparser, since there a mispredicted probe is the main cost."""
    return max(2 * count, min(8 * count, <uint64_t>4 * CACHED_KEYS), <uint64_t>16)


cdef inline void place_slot(uint64_t* slots, int bits, uint64_t slot) noexcept nogil:
    cdef uint64_t home = slot >> 64 - bits
    while slots[home]:
        home = home + 1 & (<uint64_t>1 << bits) - 1
    slots[home] = slot


@cython.final
cdef class KeyIndex:
    cdef readonly Keys keys
    cdef uint64_t* slots
    cdef int bits  # there are 2**bits slots
    cdef uint32_t hash_mask
    cdef DenseRows dense  # stands in for the slots while it has places
    cdef dict rows  # takes over from the slots once keys are objects

    def __cinit__(self, uint32_t hash_mask=0xFFFFFFFF):
        """Tests pass a mask of 0 to make every key collide."""
        self.keys = new_keys(0)
        self.dense = DenseRows()
        self.hash_mask = hash_mask

    def __dealloc__(self):
        PyMem_RawFree(self.slots)

    def nbytes(self):
        if self.rows is not None:
            return self.keys.nbytes() + self.rows.__sizeof__() + 32 * len(self.rows)
        return self.keys.nbytes() + (<size_t>8 << self.bits) + 4 * self.dense.span

    cdef inline bint has_room(self, uint64_t count) noexcept nogil:
        return slots_for(count) <= <uint64_t>1 << self.bits

    cdef void drop_slots(self) noexcept nogil:
        PyMem_RawFree(self.slots)
        self.slots, self.bits = NULL, 0

    cdef int make_room(self, uint64_t count) except -1 nogil:
        cdef int bits = self.bits
        cdef uint64_t at, hashed
        reserve(&self.keys.cell_buffer, sizeof(Cell) * count)
        if self.has_room(count):
            return 0
        while slots_for(count) > <uint64_t>1 << bits:
            bits += 1
        if bits > 32:
            with gil:
                raise MemoryError("no room for more keys in one table; pass memory_limit= to spill")
        cdef uint64_t* slots = <uint64_t*>zeroed((<size_t>8 << bits) + 8)  # prefetches look past the end
        if self.slots:
            for at in range(<uint64_t>1 << self.bits):
                if self.slots[at]:
                    place_slot(slots, bits, self.slots[at])
        else:
            for at in range(<uint64_t>self.keys.length):
                hashed = table_hash(self.keys.cells() + at, self.keys.arena.data) & self.hash_mask
                place_slot(slots, bits, hashed << 32 | at + 1)
        self.drop_slots()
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
        """Look up the leading keys that are short and known, and count them. For tables in cache."""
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
        """Nearly every key is in its home slot or one of the next two. Choosing needs no branch."""
        cdef uint64_t at = hashed >> 32 - self.bits, mask = (<uint64_t>1 << self.bits) - 1, slot
        cdef uint32_t row = 0
        cdef int step
        for step in range(3):
            slot = self.slots[at + step & mask]
            row = max(row, <uint32_t>slot & -<uint32_t>(slot >> 32 == hashed))
        sc_prefetch(self.keys.cells() + row - (row != 0))

    cdef Py_ssize_t lookup_stage(
        self, const Cell* cells, const char* arena, Py_ssize_t count, Py_ssize_t limit, int64_t* rows
    ) except -1 nogil:
        """At most STAGE keys, for which there is room. With a `limit` of ONLY_FIND, a new key's row is -1."""
        cdef uint32_t hashes[STAGE]
        cdef Py_ssize_t at, ahead = count if self.keys.length >= CACHED_KEYS else 0
        cdef uint64_t* slot
        for at in range(count):
            hashes[at] = table_hash(cells + at, arena) & self.hash_mask
        for at in range(-2 * LOOKAHEAD if ahead else 0, count):
            if at + 2 * LOOKAHEAD < ahead:
                slot = self.slots + (hashes[at + 2 * LOOKAHEAD] >> 32 - self.bits)
                sc_prefetch(slot)
                sc_prefetch(slot + 2)  # `prefetch_key` reads this far
            if 0 <= at + LOOKAHEAD < ahead:
                self.prefetch_key(hashes[at + LOOKAHEAD])
            if at < 0:
                continue
            slot = self.probe(cells + at, arena, hashes[at])
            if slot[0] == 0 and limit != ONLY_FIND:
                if self.keys.length >= limit:
                    return at
                self.keys.append_cell(cells + at, arena)
                slot[0] = <uint64_t>hashes[at] << 32 | <uint64_t>self.keys.length
            rows[at] = <int64_t><uint32_t>slot[0] - 1
        return count

    cdef Py_ssize_t lookup_cells(
        self, const Cell* cells, const char* arena, Py_ssize_t count, Py_ssize_t limit, int64_t* rows
    ) except -1 nogil:
        """Chooses between dense rows and hash slots only when the index must grow, to keep that cheap."""
        cdef Py_ssize_t done = 0, size, taken
        while done < count:
            if self.dense.span:
                done += self.dense.lookup(self.keys, cells + done, count - done, limit, rows + done)
                if done == count or self.keys.length >= limit:
                    return done
            elif self.slots and self.keys.length < CACHED_KEYS:
                done += self.lookup_known(cells + done, count - done, rows + done)
                if done == count:
                    return done
            size = STAGE if self.keys.length >= CACHED_KEYS else min(self.keys.length + 8, SMALL_STAGE)
            size = min(size, count - done)
            if not self.has_room(self.keys.length + size) and self.dense.cover(self.keys, cells + done):
                self.drop_slots()
                continue
            self.make_room(self.keys.length + size)
            taken = self.lookup_stage(cells + done, arena, size, limit, rows + done)
            done += taken
            if taken < size:
                break
        return done

    cdef bint can_use_cells(self, Keys keys) except -1:
        """Whether the keys can be compared as cells. If not, the index moves to a dict for good."""
        if self.rows is None and (keys.objects is not None or kinds_clash(keys.kinds | self.keys.kinds)):
            self.keys.become_objects()
            self.rows = dict(zip(self.keys.objects, range(self.keys.length)))
            self.drop_slots()
            self.dense = DenseRows()
        return self.rows is None

    def lookup(self, Keys keys not None, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t limit):
        check_range(start, stop, keys.length)
        limit = max(limit, 0)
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

    cdef int lookup_all(self, Keys keys, int64_t* rows) except -1 nogil:
        """For keys that are cells."""
        if self.rows is None and not kinds_clash(keys.kinds | self.keys.kinds):
            self.keys.kinds |= keys.kinds
            self.lookup_cells(keys.cells(), keys.arena.data, keys.length, ANY_NUMBER, rows)
            return 0
        with gil:
            found = self.lookup(keys, 0, keys.length, ANY_NUMBER)
            memcpy(rows, (<Ints>found).items(), 8 * keys.length)
        return 0

    cdef int find_cells(self, const Cell* cells, const char* arena, Py_ssize_t count, int64_t* rows) except -1 nogil:
        """This changes nothing, so several threads may call it at once."""
        cdef Py_ssize_t at = 0
        if self.dense.span or not self.slots:  # an index with neither is empty
            self.dense.find(cells, count, rows)
            return 0
        while at < count:
            at += self.lookup_stage(cells + at, arena, min(count - at, STAGE), ONLY_FIND, rows + at)
        return 0

    def find(self, Keys keys not None):
        if not self.can_use_cells(keys):
            return Ints.of([self.rows.get(key, -1) for key in keys.tolist()])
        cdef Ints rows = new_ints(keys.length)
        self.find_cells(keys.cells(), keys.arena.data, keys.length, rows.items())
        return rows

    def can_divide(self, Keys keys not None):
        return self.rows is None and keys.objects is None and not kinds_clash(keys.kinds | self.keys.kinds)

    def divide(self, Keys keys not None, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t owners, Ints rows not None):
        check_range(start, stop, min(keys.length, rows.length))
        check_range(1, owners, 1 << 20)
        if rows.bound or not self.can_divide(keys):
            raise ValueError("these keys cannot be divided")
        cdef int stripe_bits = 0
        while stripe_bits < 9 and self.keys.length >> stripe_bits > 32 * owners:
            stripe_bits += 1
        with nogil:
            self.find_cells(keys.cells() + start, keys.arena.data, stop - start, rows.items() + start)
        return by_owner(rows.items(), start, stop, owners, stripe_bits)

    def lookup_picked(self, Keys keys not None, Ints picks not None, Ints rows not None):
        picks.check_rows(min(keys.length, rows.length))
        if keys is self.keys or picks is rows or rows.bound or not self.can_divide(keys):
            raise ValueError("these keys cannot be divided")
        cdef Cell cells[STAGE]
        cdef int64_t found[STAGE]
        cdef Py_ssize_t done = 0, count, at
        self.keys.kinds |= keys.kinds
        with nogil:
            while done < picks.length:
                count = min(picks.length - done, STAGE)
                for at in range(count):
                    cells[at] = keys.cells()[picks.items()[done + at]]
                self.lookup_cells(cells, keys.arena.data, count, ANY_NUMBER, found)
                for at in range(count):
                    rows.items()[picks.items()[done + at]] = found[at]
                done += count
