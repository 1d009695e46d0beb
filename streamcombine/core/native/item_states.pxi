# States that keep values. A row holds numbers and text as items in C memory. From the first value that
# only Python can hold or compare, the row is boxed, and is a state of ObjectStates.

cdef enum:
    MOST_ITEMS = 2147483647  # in one row

cdef struct Items:
    int64_t* words  # `capacity` words, then as many tags; the word of a TEXT points to its size and bytes
    uint32_t count, capacity
    bint is_boxed, had_text


cdef inline uint8_t* item_tags(const Items* items) noexcept nogil:
    return <uint8_t*>(items.words + items.capacity)


cdef inline Lane item_lane(const Items* items, size_t at) noexcept nogil:
    cdef const char* text = <const char*><uintptr_t>items.words[at]
    if item_tags(items)[at] == TEXT:
        return Lane(TEXT, sc_load64(text), text + 8)
    return Lane(item_tags(items)[at], items.words[at], NULL)


cdef int64_t copied_text(Lane value) except 0 nogil:
    """The word of a TEXT item."""
    cdef char* text = <char*>malloc(8 + value.word)
    if text == NULL:
        out_of_memory()
    memcpy(text, &value.word, 8)
    if value.word:
        memcpy(text + 8, value.text, value.word)
    return <int64_t><uintptr_t>text


cdef void free_texts(Items* items, size_t start, size_t stop) noexcept nogil:
    cdef size_t at
    if items.had_text:
        for at in range(start, stop):
            if item_tags(items)[at] == TEXT:
                free(<void*><uintptr_t>items.words[at])


cdef inline bint is_item(int tag) noexcept nogil:
    return is_word(tag) or tag == TEXT


cdef class ItemStates(ObjectStates):
    cdef Buffer buffer  # the Items of each row
    cdef Py_ssize_t item_rows  # how many of those there are
    cdef size_t item_bytes  # for each item that a row has room for

    def __dealloc__(self):
        cdef bint is_vast = self.holds_over(128 * LONG_LOOP)
        if self.holds_over(16 * LONG_LOOP):
            with nogil:
                self.drop_rows()
                if is_vast:
                    sc_join_freed()
        self.drop_rows()
        sc_free(self.buffer.data)

    @cython.final
    cdef inline Items* items(self, int64_t row) noexcept nogil:
        return <Items*>self.buffer.data + row

    # What each kernel supplies.
    cdef object state_of(self, const Items* items):
        raise NotImplementedError

    cdef bint merge_items(self, Items* items, const Items* incoming) except -1 nogil:
        """False leaves `items` as it was, for the kernel's Python function."""
        return False

    cdef object finish_items(self):
        """The results of rows of which none is boxed; or None, for the kernel's Python function."""
        raise NotImplementedError

    @cython.final
    cdef void clear(self, Items* items) noexcept nogil:
        free_texts(items, 0, items.count)
        free(items.words)
        items[0] = Items(NULL, 0, 0, False, False)

    @cython.final
    cdef bint holds_over(self, int64_t blocks) noexcept:
        """Whether it may have more than so many blocks of memory to free."""
        cdef Py_ssize_t row
        for row in range(min(self.item_rows, blocks)):
            blocks -= self.items(row).count if self.items(row).had_text else 0
        return self.item_rows > blocks

    @cython.final
    cdef void drop_rows(self) noexcept nogil:
        while self.item_rows:
            self.item_rows -= 1
            self.clear(self.items(self.item_rows))

    cdef int grow(self, Py_ssize_t length) except -1 nogil:
        reserve(&self.buffer, sizeof(Items) * length)
        memset(self.items(self.item_rows), 0, sizeof(Items) * (length - self.item_rows))
        self.length = self.item_rows = length
        return 0

    def nbytes(self):
        cdef size_t size = sizeof(Items) * self.length + 8 * len(self.states)
        cdef const Items* items
        cdef Lane sample
        cdef Py_ssize_t row
        for row in range(self.length):
            items = self.items(row)
            if items.count:
                sample = item_lane(items, items.count - 1)
                size += 16 + self.item_bytes * items.capacity
                size += (24 + sample.word) * items.count if sample.tag == TEXT else 0
        return size + sampled_size(self.states)

    cdef object state(self, int64_t row):
        return self.states[row] if self.items(row).is_boxed else self.state_of(self.items(row))

    @cython.final
    cdef int set_boxed(self, int64_t row, object state) except -1:
        self.pad()
        self.states[row] = state
        self.clear(self.items(row))
        self.items(row).is_boxed = True
        return 0

    cdef int fold(self, const BlockPart* part, object key_at) except -1:
        return States.fold(self, part, key_at)

    cdef int fold_boxed(self, const BlockPart* part, Py_ssize_t at, object key_at) except -1:
        if not self.items(part.rows[at]).is_boxed:
            self.set_boxed(part.rows[at], self.state(part.rows[at]))
        return self.fold_object(part, at, key_at)

    @cython.final
    cdef Py_ssize_t merge_unboxed(
        self, Ints rows, ItemStates source, Ints picks, Py_ssize_t start
    ) except -1 nogil:
        cdef Py_ssize_t at
        cdef Items* items
        cdef const Items* incoming
        for at in range(start, rows.length):
            items, incoming = self.items(rows.items()[at]), source.items(picks.items()[at])
            if items == incoming or items.is_boxed or incoming.is_boxed:
                return at
            if not self.merge_items(items, incoming):
                return at
        return rows.length

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        cdef ItemStates source = <ItemStates?>other
        cdef Py_ssize_t at = 0
        cdef int64_t row, pick
        if not self.states and not source.states:
            with nogil:
                at = self.merge_unboxed(rows, source, picks, 0)
        while (at := self.merge_unboxed(rows, source, picks, at)) < rows.length:
            row, pick = rows.items()[at], picks.items()[at]
            if self.items(row) == source.items(pick):
                raise ValueError("a row cannot be merged into itself")
            state = self.state(row) if self.items(row).is_boxed or self.items(row).count else EMPTY
            self.set_boxed(row, self.merged(state, source.state(pick), row, key_at))
            at += 1
        return 0

    cdef int release_row(self, int64_t row) except -1:
        self.clear(self.items(row))
        return ObjectStates.release_row(self, row)

    cdef Py_ssize_t values_in(self, int64_t row) except -1:
        return ObjectStates.values_in(self, row) if self.items(row).is_boxed else self.items(row).count

    def finish(self, key_at):
        results = None if self.states else self.finish_items()
        return ObjectStates.finish(self, key_at) if results is None else results

    @cython.final
    cdef object as_lists(self, size_t stride, object container):
        """Of each `stride` items, the last."""
        cdef Ints sizes = new_ints(self.length)
        cdef Py_ssize_t row, total = 0
        cdef size_t at
        cdef const Items* items
        for row in range(self.length):
            sizes.items()[row] = self.items(row).count // stride
            total += sizes.items()[row]
        cdef Values listed = new_values(total)
        total = 0
        with nogil:
            for row in range(self.length):
                items = self.items(row)
                for at in range(<size_t>sizes.items()[row]):
                    listed.put_lane(total + at, item_lane(items, at * stride + stride - 1))
                total += sizes.items()[row]
        return Lists(sizes, listed, container)

    def load(self, stored):
        cdef Py_ssize_t row
        states = list(stored[1])
        self.drop_rows()
        self.length, self.states = 0, states
        self.resize(len(states))
        for row in range(self.length):
            self.items(row).is_boxed = True
