# Distinct and MostCommon, whose states are sets of items, in the order first seen.
#
# After the words and tags of a row come its counts, for MostCommon, and then the slots of a hash table,
# unless it is small enough to search.

cdef enum:
    SEARCHED_ITEMS = 8


cdef inline int64_t* item_counts(const Items* items) noexcept nogil:
    return items.words + items.capacity + (items.capacity + <size_t>7) // 8


cdef inline Lane as_compared(Lane item) noexcept nogil:
    """One form for items that are equal, as 1, 1.0 and True are; and one for all NaNs."""
    cdef double real = sc_real(item.word)
    if item.tag == FLOAT and -WORD_LIMIT <= real < WORD_LIMIT and <double><int64_t>real == real:
        return lane(INT, <int64_t>real)
    return Lane(INT if item.tag == BOOL else item.tag, key_word(item.tag, item.word), item.text)


cdef inline uint32_t item_hash(Lane item) noexcept nogil:
    cdef Cell cell = Cell(item.word, <uint64_t>(SCALAR + item.tag) << 56)
    if item.tag == TEXT and item.word < 16:
        set_short(&cell, item.text, item.word, 0)
    elif item.tag == TEXT:
        cell = Cell(0, <uint64_t>LONG_TEXT << 56 | min(item.word, MAX_KEY_BYTES))
    return table_hash(&cell, item.text, GOLDEN_RATIO)


cdef inline bint holds_item(const Items* items, size_t at, Lane wanted) noexcept nogil:
    cdef Lane held = as_compared(item_lane(items, at))
    if held.tag != wanted.tag or held.word != wanted.word:
        return False
    return held.tag != TEXT or held.word == 0 or memcmp(held.text, wanted.text, held.word) == 0


cdef inline int tie_class(Lane item) noexcept nogil:
    """Orders kinds of value as `tie_order` of core/folds.py does: the last three by type name."""
    if is_number(item.tag):
        return is_nan(item)
    return 2 if item.tag == TEXT else 3 if item.tag == NONE else 4 if item.tag == DATE else 5


cdef int is_commoner(const Items* items, size_t a, size_t b) noexcept nogil:
    """-1 where only Python can tell."""
    if item_counts(items)[a] != item_counts(items)[b]:
        return item_counts(items)[a] > item_counts(items)[b]
    cdef Lane left = item_lane(items, a), right = item_lane(items, b)
    if tie_class(left) != tie_class(right):
        return tie_class(left) < tie_class(right)
    cdef int order = order_of(left, right)
    return 1 if order == IS_LESS else 0 if order == IS_GREATER else -1


cdef bint sift_down(const Items* items, int64_t* heap, size_t size, size_t at) noexcept nogil:
    """The rarest item is at the top of the heap. False where only Python can tell."""
    cdef size_t child = 2 * at + 1
    cdef int verdict
    while child < size:
        if child + 1 < size:
            if (verdict := is_commoner(items, heap[child], heap[child + 1])) < 0:
                return False
            child += verdict
        if (verdict := is_commoner(items, heap[at], heap[child])) <= 0:
            return verdict == 0
        heap[at], heap[child] = heap[child], heap[at]
        at, child = child, 2 * child + 1
    return True


cdef bint pick_commonest(const Items* items, int64_t* picks, size_t count) noexcept nogil:
    """The places of the commonest items, in order. False where only Python can tell."""
    cdef size_t at
    cdef bint is_known = True
    cdef int verdict
    for at in range(count):
        picks[at] = at
    for at in range(count // 2):
        is_known &= sift_down(items, picks, count, count // 2 - 1 - at)
    for at in range(count, items.count * <size_t>(count > 0)):
        if verdict := is_commoner(items, at, picks[0]):
            picks[0] = at
            is_known &= verdict > 0 and sift_down(items, picks, count, 0)
    while count > 1:
        count -= 1
        picks[0], picks[count] = picks[count], picks[0]
        is_known &= sift_down(items, picks, count, 0)
    return is_known


@cython.final
cdef class SetStates(ItemStates):
    cdef bint counts

    def __cinit__(self, kernel):
        self.counts = self.kind == TALLY
        self.item_bytes = 9 + 8 * self.counts + 16

    cdef inline uint64_t* slots(self, const Items* items) noexcept nogil:
        """Twice the capacity: each is 0, or 32 bits of an item's hash and one more than its place."""
        return <uint64_t*>item_counts(items) + self.counts * <size_t>items.capacity

    cdef inline size_t block_words(self, size_t capacity) noexcept nogil:
        return (capacity + 7) // 8 + capacity * (1 + self.counts + 2 * (capacity > SEARCHED_ITEMS))

    cdef object state_of(self, const Items* items):
        if not self.counts:
            return {object_of(item_lane(items, at)) for at in range(items.count)}
        return {object_of(item_lane(items, at)): item_counts(items)[at] for at in range(items.count)}

    cdef void place(self, Items* items, uint64_t slot) noexcept nogil:
        cdef uint64_t* slots = self.slots(items)
        cdef size_t mask = 2 * <size_t>items.capacity - 1, at = (slot >> 32) * (mask + 1) >> 32
        while slots[at]:
            at = at + 1 & mask
        slots[at] = slot

    cdef int enlarge(self, Items* items, size_t needed) except -1 nogil:
        cdef Items old = items[0]
        cdef size_t at, capacity = max(<size_t>old.capacity, <size_t>2)
        while capacity < needed:
            capacity *= 2
        cdef size_t size = self.block_words(capacity)
        cdef int64_t* words = <int64_t*>calloc(size, 8) if capacity <= MOST_ITEMS else NULL
        if words == NULL:
            out_of_memory()
        items.words, items.capacity = words, capacity
        if old.count:
            memcpy(words, old.words, 8 * <size_t>old.count)
            memcpy(item_tags(items), item_tags(&old), old.count)
            memcpy(item_counts(items), item_counts(&old), 8 * <size_t>old.count * self.counts)
        if old.capacity > SEARCHED_ITEMS:
            for at in range(2 * <size_t>old.capacity):
                if self.slots(&old)[at]:
                    self.place(items, self.slots(&old)[at])
        elif capacity > SEARCHED_ITEMS:
            for at in range(old.count):
                self.place(items, <uint64_t>item_hash(as_compared(item_lane(items, at))) << 32 | at + 1)
        free(old.words)
        return 0

    cdef inline size_t find(self, const Items* items, Lane wanted, uint64_t hashed) noexcept nogil:
        """The item's place, or the number of items."""
        cdef size_t mask = 2 * <size_t>items.capacity - 1, at = 0
        if items.capacity <= SEARCHED_ITEMS:
            while at < items.count and not holds_item(items, at, wanted):
                at += 1
            return at
        cdef const uint64_t* slots = self.slots(items)
        at = hashed * (mask + 1) >> 32
        while slots[at]:
            if slots[at] >> 32 == hashed and holds_item(items, <uint32_t>slots[at] - 1, wanted):
                return <uint32_t>slots[at] - 1
            at = at + 1 & mask
        return items.count

    cdef inline int add_item(self, Items* items, Lane value, uint64_t hashed, int64_t times) except -1 nogil:
        cdef size_t at = self.find(items, as_compared(value), hashed)
        if at == items.count:
            if at == items.capacity:
                self.enlarge(items, at + 1)
            insert_item(items, at, value)
            if items.capacity > SEARCHED_ITEMS:
                self.place(items, hashed << 32 | at + 1)
        if self.counts:
            item_counts(items)[at] += times
        return 0

    cdef Py_ssize_t fold_unboxed(self, const BlockPart* part, Py_ssize_t start) except -1 nogil:
        """A run at a time: first its slots are prefetched, and then its values added."""
        cdef uint32_t hashes[LOOKAHEAD]
        cdef Py_ssize_t at, stop
        cdef Items* items
        cdef Lane value
        while start < part.count:
            stop = start
            while stop < min(start + LOOKAHEAD, part.count):
                items, value = self.items(part.rows[stop]), part_lane(&part.first, stop)
                if items.is_boxed or not is_item(value.tag):
                    break
                hashes[stop - start] = item_hash(as_compared(value))
                if items.capacity > SEARCHED_ITEMS:
                    sc_prefetch(self.slots(items) + (<uint64_t>hashes[stop - start] * items.capacity >> 31))
                stop += 1
            if stop == start:
                break
            for at in range(start, stop):
                self.add_item(self.items(part.rows[at]), part_lane(&part.first, at), hashes[at - start], 1)
            start = stop
        return start

    cdef bint merge_items(self, Items* items, const Items* incoming) except -1 nogil:
        cdef size_t at
        cdef Lane value
        if items.words == NULL and incoming.count:
            return self.copy_items(items, incoming)
        for at in range(incoming.count):
            value = item_lane(incoming, at)
            self.add_item(
                items, value, item_hash(as_compared(value)), item_counts(incoming)[at] if self.counts else 0
            )
        return True

    cdef bint copy_items(self, Items* items, const Items* incoming) except -1 nogil:
        self.enlarge(items, incoming.capacity)
        memcpy(items.words, incoming.words, 8 * self.block_words(incoming.capacity))
        while items.count < incoming.count:  # counted one by one, so that only its own texts are ever freed
            insert_item(items, items.count, item_lane(incoming, items.count))
        return True

    cdef object finish_items(self):
        return self.commonest() if self.counts else self.as_lists(1, set)

    cdef object commonest(self):
        cdef Ints sizes = new_ints(self.length), picks
        cdef Py_ssize_t row, at, total = 0, most = self.kernel.shown
        cdef const Items* items
        cdef bint is_known = True
        check_range(0, most, most)
        for row in range(self.length):
            sizes.items()[row] = min(most, <Py_ssize_t>self.items(row).count)
            total += sizes.items()[row]
        cdef Values values = new_values(total), counts = new_values(total)
        picks, total = new_ints(total), 0
        with nogil:
            for row in range(self.length):
                items = self.items(row)
                is_known &= pick_commonest(items, picks.items() + total, sizes.items()[row])
                for at in range(total, total + sizes.items()[row]):
                    values.put_lane(at, item_lane(items, picks.items()[at]))
                    counts.put_lane(at, lane(INT, item_counts(items)[picks.items()[at]]))
                total += sizes.items()[row]
        return Lists(sizes, Structs([values, counts])) if is_known else None
