# A column of keys: all cells, or, from the first key that no cell can hold, all objects.

cdef dict MAY_HOLD_NAN = {}  # by type


cdef object canonical(object key):
    if type(key) is tuple:
        for item in <tuple>key:
            if canonical_is_needed(item):
                return records.canonical(key)
        return key
    return records.canonical(key) if canonical_is_needed(key) else key


cdef bint canonical_is_needed(object key) except -1:
    if type(key) is float:
        return key != key
    known = MAY_HOLD_NAN.get(type(key))
    if known is None:
        if len(MAY_HOLD_NAN) > 256:  # classes made at run time must not be kept for ever
            MAY_HOLD_NAN.clear()
        known = MAY_HOLD_NAN[type(key)] = records.may_hold_nan(type(key))
    return known


@cython.final
cdef class Keys:
    cdef Buffer cell_buffer, arena
    cdef Py_ssize_t length
    cdef uint64_t kinds
    cdef list objects  # None while the keys are cells

    def __dealloc__(self):
        sc_free(self.cell_buffer.data)
        sc_free(self.arena.data)

    cdef inline Cell* cells(self) noexcept nogil:
        return <Cell*>self.cell_buffer.data

    cdef inline KeyRun run(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const char* arena = self.arena.data if self.arena.size else NULL
        return KeyRun(self.cells() + start, arena, stop - start)

    cdef inline bint encode(self, object key) except -1:
        """Write the cell after the last, for which there is room. False if `key` needs to stay an object."""
        cdef Cell* cell = self.cells() + self.length
        cdef Kinds kinds = Kinds(self.kinds, 0)
        cdef int64_t word = 0
        cdef const char* text = NULL
        cdef size_t start = self.arena.size
        cdef int tag = unbox_key(key, &word, &text)
        if tag == TEXT:
            set_text(cell, &self.arena, text, word)
            return True
        if is_word(tag):
            set_scalar(cell, tag, word)
            note_kind(&kinds, tag)
        elif pack_object(&self.arena, &kinds, key, 0, start):
            set_packed(cell, &self.arena, start)
        else:
            return False
        self.kinds = kinds.seen
        return True

    cdef int append_object(self, object key) except -1:
        self.become_objects()
        self.objects.append(key)
        self.length += 1
        return 0

    cdef inline int append_cell(self, const Cell* cell, const char* arena) except -1 nogil:
        """The caller has reserved room for the cell."""
        self.cells()[self.length] = cell[0]
        if form_of(cell) >= LONG_TEXT:
            self.cells()[self.length].low = self.arena.size
            extend_long(&self.arena, arena + cell.low, <uint32_t>cell.high)
        self.length += 1
        return 0

    cdef int append_picked(self, Keys keys, Ints picks) except -1:
        cdef Py_ssize_t at
        for at in range(picks.length if picks.length <= CACHED_KEYS else 0):
            self.append_cell(keys.cells() + picks.items()[at], keys.arena.data)
        if picks.length > CACHED_KEYS:
            with nogil:
                for at in range(picks.length):
                    self.append_cell(keys.cells() + picks.items()[at], keys.arena.data)
        return 0

    cdef int become_objects(self) except -1:
        if self.objects is None:
            self.objects = self.tolist()
            sc_free(self.cell_buffer.data)
            sc_free(self.arena.data)
            self.cell_buffer = self.arena = Buffer(NULL, 0, 0)
        return 0

    cdef object get(self, Py_ssize_t at):
        if self.objects is not None:
            return self.objects[at]
        cdef const Cell* cell = self.cells() + at
        cdef size_t size
        if holds_scalar(cell):
            return box(form_of(cell) - SCALAR, cell.low)
        cdef const char* data = cell_bytes(cell, self.arena.data, &size)
        return PyUnicode_DecodeUTF8(data, size, NULL) if holds_text(cell) else unpack_object(&data)

    @staticmethod
    def of(items):
        cdef list listed = list(items)
        cdef Keys made = new_keys(len(listed))
        for key in listed:
            if made.objects is None and made.encode(key):
                made.length += 1
            else:
                made.append_object(canonical(key))
        return made

    @staticmethod
    def load(stored):
        buffers, objects = stored
        if not buffers:
            return Keys.of(objects)
        cells, arena = buffers
        cdef Keys made = new_keys(0)
        cdef Py_ssize_t at
        made.length = fill(&made.cell_buffer, cells, sizeof(Cell))
        fill(&made.arena, arena, 1)
        cdef uint64_t claimed = 0  # arena bytes in use; cells that overlap would grow the arena when copied
        for at in range(made.length):
            if form_of(made.cells() + at) >= LONG_TEXT:
                claimed += <uint32_t>made.cells()[at].high
            if claimed > made.arena.size or not made.admit_cell(made.cells() + at):
                raise ValueError(f"stored key {at} is malformed")
        return made

    cdef bint admit_cell(self, const Cell* cell) noexcept nogil:
        cdef int form = form_of(cell)
        cdef Kinds kinds = Kinds(self.kinds, 0)
        cdef size_t size
        cdef const char* data
        if holds_scalar(cell) and not is_word(form - SCALAR):
            return False
        if form > LONG_PACKED or PACKED + 16 <= form < LONG_TEXT:
            return False
        if form >= LONG_TEXT:
            size = <uint32_t>cell.high
            if size < 16 or cell.low > self.arena.size or size > self.arena.size - cell.low:
                return False
        if holds_scalar(cell):
            note_kind(&kinds, form - SCALAR)
        elif not holds_text(cell):
            data = cell_bytes(cell, self.arena.data, &size)
            if not is_well_packed(&data, data + size, &kinds, 0):
                return False
        self.kinds = kinds.seen
        return True

    def store(self):
        if self.objects is not None:
            return [], self.tolist()
        cells = to_bytes(self.cells(), sizeof(Cell) * self.length)
        return [cells, to_bytes(self.arena.data, self.arena.size)], []

    def __len__(self):
        return self.length

    def __getitem__(self, Py_ssize_t at):
        check_range(at, at + 1, self.length)
        return self.get(at)

    def tolist(self):
        return [self.get(at) for at in range(self.length)]

    def nbytes(self):
        if self.objects is not None:
            return 8 * self.length + sampled_size(self.objects)
        return sizeof(Cell) * self.length + self.arena.size

    def take(self, Ints picks not None):
        picks.check_rows(self.length)
        cdef Keys taken = new_keys(picks.length if self.objects is None else 0)
        cdef Py_ssize_t at
        taken.kinds = self.kinds
        if self.objects is not None:
            taken.objects = [self.objects[picks.items()[at]] for at in range(picks.length)]
            taken.length = picks.length
        else:
            taken.append_picked(self, picks)
        return taken

    def places(self, uint32_t count, uint64_t salt, unknown):
        cdef Ints places = new_ints(self.length)
        cdef Py_ssize_t at
        if self.objects is not None:
            for at in range(self.length):
                places.items()[at] = place(hash_object(self.objects[at], unknown), count, salt)
            return places
        with nogil:
            for at in range(self.length):
                places.items()[at] = place(hash_cell(self.cells() + at, self.arena.data), count, salt)
        return places

    def arrow(self):
        return None if self.objects is not None else arrow_of_keys(self.run(0, self.length))

    def arrow_parts(self, Py_ssize_t width):
        if self.objects is not None or not 0 < width < 255:
            return None
        return arrow_of_key_parts(self.run(0, self.length), width)

    @staticmethod
    def joined(parts):
        cdef list listed = list(parts)
        cdef Keys made = new_keys(sum(map(len, listed))), part
        cdef Py_ssize_t at
        if any([(<Keys?>each).objects is not None for each in listed]):
            return Keys.of([key for each in listed for key in each.tolist()])
        for part in listed:
            made.kinds |= part.kinds
            for at in range(part.length):
                made.append_cell(part.cells() + at, part.arena.data)
        return made


cdef Keys new_keys(Py_ssize_t room):
    cdef Keys made = Keys.__new__(Keys)
    reserve(&made.cell_buffer, sizeof(Cell) * room)
    return made


cdef Keys keys_of_words(const char* words, Py_ssize_t length):
    """Integer keys from 64-bit words, which need not be aligned."""
    cdef Keys made = new_keys(length)
    cdef Cell* cells = made.cells()
    cdef Py_ssize_t at
    with nogil:
        for at in range(length):
            set_scalar(cells + at, INT, sc_load64(words + 8 * at))
    made.length = length
    made.kinds = 1
    return made
