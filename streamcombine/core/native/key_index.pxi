# From keys to their rows: by hash slots, by places for dense integers, or by a dict once keys are objects.

@cython.final
cdef class KeyIndex:
    cdef readonly Keys keys
    cdef Slots slots
    cdef DenseRows dense  # stands in for the slots while it has places
    cdef dict rows  # takes over from the slots once keys are objects

    def __cinit__(self, bint collides=False):
        """Tests make every key collide."""
        self.keys = new_keys(0)
        self.dense = DenseRows()
        self.slots.multiplier = 0 if collides else GOLDEN_RATIO

    def __dealloc__(self):
        sc_free(self.slots.memory)

    def nbytes(self):
        if self.rows is not None:
            return self.keys.nbytes() + self.rows.__sizeof__() + 32 * len(self.rows)
        return self.keys.nbytes() + (<size_t>8 << self.slots.bits) + 4 * self.dense.span

    cdef inline bint has_room(self, uint64_t count) noexcept nogil:
        return count <= self.slots.room

    cdef void drop_slots(self) noexcept nogil:
        sc_free(self.slots.memory)
        self.slots = Slots(NULL, NULL, 0, 0, 0, self.slots.multiplier)

    cdef int make_room(self, uint64_t count) except -1 nogil:
        cdef uint64_t at, hashed
        reserve(&self.keys.cell_buffer, sizeof(Cell) * count)
        if self.has_room(count):
            return 0
        cdef Slots slots = self.slots
        allocate_slots(&slots, count)
        if self.slots.items:
            move_slots(self.slots, slots)
        else:
            for at in range(<uint64_t>self.keys.length):
                hashed = table_hash(self.keys.cells() + at, self.keys.arena.data, slots.multiplier)
                place_slot(&slots, hashed << 32 | at + 1)
        self.drop_slots()
        self.slots = slots
        return 0

    cdef Py_ssize_t lookup_run(self, KeyRun run, Py_ssize_t limit, int64_t* rows) except -1 nogil:
        """Stops at a new key for which there is no room, or that is past the limit."""
        cdef Misses misses
        cdef Slots slots = self.slots
        cdef Py_ssize_t number, at
        cdef uint64_t* slot
        find_run(slots, self.keys.run(0, self.keys.length), run, rows, &misses)
        reserve(&self.keys.cell_buffer, sizeof(Cell) * (self.keys.length + misses.count))
        for number in range(misses.count):
            at = misses.places[number]
            slot = probe(&slots, self.keys.run(0, 0), run.cells + at, run.arena, misses.hashes[at])
            if slot[0] == 0:
                if self.keys.length >= limit or not self.has_room(self.keys.length + 1):
                    return at
                self.keys.append_cell(run.cells + at, run.arena)
                slot[0] = <uint64_t>misses.hashes[at] << 32 | <uint64_t>self.keys.length
            rows[at] = <int64_t><uint32_t>slot[0] - 1
        return run.count

    cdef Py_ssize_t lookup_cells(self, KeyRun keys, Py_ssize_t limit, int64_t* rows) except -1 nogil:
        """Chooses between dense rows and hash slots only when the index must grow, to keep that cheap."""
        cdef Py_ssize_t done = 0, taken
        cdef KeyRun run
        while done < keys.count:
            if self.dense.span:
                done += self.dense.lookup(self.keys, keys.cells + done, keys.count - done, limit, rows + done)
            elif self.slots.items:
                run = run_from(keys, done, KEY_RUN)
                taken = self.lookup_run(run, limit, rows + done)
                done += taken
                if taken == run.count:
                    continue
            if done == keys.count or self.keys.length >= limit:
                break
            if self.dense.cover(self.keys, keys.cells + done):
                self.drop_slots()
            else:
                self.make_room(self.keys.length + 1)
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
        if not self.can_use_cells(keys):
            count = self.lookup_objects(keys, start, stop, limit, rows)
        elif count:
            self.keys.kinds |= keys.kinds
            if count < LONG_LOOP:
                count = self.lookup_cells(keys.run(start, stop), limit, rows.items())
            else:
                with nogil:
                    warm(self.slots.items, <size_t>8 << self.slots.bits, count)
                    warm(self.keys.cells(), sizeof(Cell) * self.keys.length, count)
                    count = self.lookup_cells(keys.run(start, stop), limit, rows.items())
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
            self.lookup_cells(keys.run(0, keys.length), ANY_NUMBER, rows)
            return 0
        return self.lookup_all_boxed(keys, rows)

    cdef int lookup_all_boxed(self, Keys keys, int64_t* rows) except -1 with gil:
        """Kept out of `lookup_all`, which would take the GIL on every return if it held an object."""
        cdef Ints found = self.lookup(keys, 0, keys.length, ANY_NUMBER)
        memcpy(rows, found.items(), 8 * keys.length)
        return 0

    cdef void find_cells(self, KeyRun keys, int64_t* rows) noexcept nogil:
        cdef KeyRun held = self.keys.run(0, self.keys.length), run
        cdef Py_ssize_t done = 0, number, at
        cdef Misses misses
        cdef const uint64_t* slot
        if self.dense.span or not self.slots.items:  # an index with neither is empty
            self.dense.find(keys.cells, keys.count, rows)
            return
        while done < keys.count:
            run = run_from(keys, done, KEY_RUN)
            find_run(self.slots, held, run, rows + done, &misses)
            for number in range(misses.count):
                at = misses.places[number]
                slot = probe(&self.slots, held, run.cells + at, run.arena, misses.hashes[at])
                rows[done + at] = <int64_t><uint32_t>slot[0] - 1
            done += run.count

    def find(self, Keys keys not None):
        if not self.can_use_cells(keys):
            return Ints.of([self.rows.get(key, -1) for key in keys.tolist()])
        cdef Ints rows = new_ints(keys.length)
        self.find_cells(keys.run(0, keys.length), rows.items())
        return rows

    def note_for_shards(self, Keys keys not None):
        self.keys.kinds |= keys.kinds
        return self.can_use_cells(keys)
