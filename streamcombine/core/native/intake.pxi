# Records to blocks. Each part of a record is written just past the end of its column, and the
# columns grow by one only when all of it has passed, so a bad record leaves no trace.


@cython.final
cdef class Intake:
    cdef public int64_t position, late, rejected, filtered, highest, lowest, floor, stamp, wake_at, uncompiled
    cdef public object incident

    cdef object plan, now, where
    cdef int shape, step  # `step` is the part of the record being read, for an error's message
    cdef bint composite, timed, numbered, arrival, windowed, report_late, busy
    cdef int64_t first_place, max_delay, horizon  # no timestamp up to `horizon` is too far ahead
    cdef FieldReader key_reader, value_reader, time_reader
    cdef tuple key_readers, inputs
    cdef Py_ssize_t input_count
    cdef object checked_type  # the type of the last record that passed `check_shape`
    cdef Timestamps timestamps, clock
    cdef Grid grid

    cdef Keys keys  # the block being filled; its length is that of every column
    cdef Ints times, places
    cdef Py_ssize_t room  # rows that all columns have memory for
    cdef Py_ssize_t last_length  # of the block before, as a guess at this one's
    cdef bint may_be_plain
    cdef InputColumn pair_column  # set if records are bare pairs, whose value goes to this column alone
    cdef Py_ssize_t plain_run, plain_rest  # records to try as plain next, and to read one by one before that

    cdef int failures  # of the program, in a row
    cdef object program  # None unless it is the quicker way to read Python records
    # Made when needed, and dropped at each cut, since a run may have many intakes.
    cdef ProgramReader record_reader, column_reader

    def __cinit__(self, plan, int64_t source, now):
        cdef InputColumn column
        self.plan, self.now, self.where, self.shape = plan, now, plan.where, plan.shape
        self.composite, self.timed, self.numbered = plan.composite, plan.timed, plan.numbered
        self.arrival, self.windowed, self.report_late = plan.arrival, plan.windowed, plan.report_late
        self.first_place, self.max_delay = source << <int>spec.PLACE_BITS, plan.max_delay
        self.horizon = END if plan.max_future is None else BEGIN
        self.highest = self.floor = self.stamp = BEGIN
        self.lowest = END
        self.key_readers = tuple([FieldReader(field) for field in plan.key])
        self.key_reader = None if self.composite else FieldReader(plan.key[0])
        self.value_reader, self.time_reader = reader_of(plan.value), reader_of(plan.timestamp)
        self.timestamps, self.clock = Timestamps(plan.ticks_per_second, plan.zone), Timestamps(1, None)
        self.grid = None if plan.grid is None else Grid(plan.grid)
        self.inputs = tuple([InputColumn() for _ in plan.inputs])
        for column, (field, role) in zip(self.inputs, plan.inputs):
            column.reader, column.role, column.side = reader_of(field), role, plan.side
        self.may_be_plain = SC_CAN_BORROW and self.where is None and not self.composite
        self.may_be_plain &= not self.timed or self.time_reader is not None
        self.program = plan.program if plan.is_computed or self.composite else None
        self.input_count = len(self.inputs)
        self.may_be_plain &= self.program is None
        for number in plan.unboxed_inputs:
            (<InputColumn>self.inputs[number]).unboxes = True
        self.plain_run = 8
        if self.may_be_plain and self.shape == PAIR and not (self.timed or self.numbered):
            if len(self.inputs) == 1 and plan.inputs[0].field is None:
                self.pair_column = self.inputs[0]
        self.start_block()

    cdef int start_block(self) except -1:
        cdef InputColumn column
        self.room, self.record_reader, self.column_reader = 0, None, None
        self.keys, self.times, self.places = new_keys(0), new_ints(0), new_ints(0)
        for column in self.inputs:
            column.values = new_values(0)
        return 0

    cdef int make_room(self, Py_ssize_t room) except -1:
        cdef InputColumn column
        room = max(room, 2 * self.room + 256, self.last_length)
        if self.keys.objects is None:
            reserve(&self.keys.cell_buffer, sizeof(Cell) * room)
        reserve(&self.times.buffer, 8 * room * self.timed)
        reserve(&self.places.buffer, 8 * room * self.numbered)
        for column in self.inputs:
            column.values.make_room(room)
        self.room = room
        return 0

    cdef inline int reserve_rows(self, Py_ssize_t count) except -1:
        return self.make_room(self.keys.length + count) if self.keys.length + count > self.room else 0

    cdef inline PyObject* input_at(self, Py_ssize_t number) noexcept nogil:
        return PyTuple_GET_ITEM(<PyObject*>self.inputs, number)

    cdef void move_row(self, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
        cdef Py_ssize_t number
        self.keys.cells()[target], self.times.items()[target] = (
            self.keys.cells()[source], self.times.items()[source]
        )
        if self.numbered:
            self.places.items()[target] = self.places.items()[source]
        for number in range(self.input_count):
            (<InputColumn>self.input_at(number)).values.move(source, target)

    cdef inline int enter(self) except -1:
        """Mark the intake busy, or refuse a nested call. Without a GIL, this also refuses a second thread."""
        cdef bint was_busy
        with cython.critical_section(self):
            was_busy, self.busy = self.busy, True
        if was_busy:
            raise records.reentered()
        return 0

    cdef inline void leave(self) noexcept:
        with cython.critical_section(self):
            self.busy = False

    def cut(self):
        cdef InputColumn column
        self.enter()
        cdef Py_ssize_t length = self.keys.length
        try:
            self.times.length, self.places.length = length * self.timed, length * self.numbered
            columns = []
            for column in self.inputs:
                column.values.length = length
                columns.append(column.values)
            block = Block(
                self.keys, columns, self.times if self.timed else None, self.places if self.numbered else None
            )
            self.last_length = length
            self.start_block()
        finally:
            self.leave()
        return block

    @cython.always_allow_keywords(False)
    @cython.binding(False)
    def add(self, record):
        self.take(record)
        return self.incident is not None or self.position >= self.wake_at

    cdef inline bint take_pair(self, PyObject* record) except -1:
        """Take one plain (key, value) pair as `take_plain` would. False leaves the record to `read`."""
        cdef Py_ssize_t at = self.keys.length
        if self.busy or at >= self.room or self.keys.objects is not None:
            return False
        if not plain_shapes(&record, 1, PAIR):
            return False
        cdef PyObject** items = PySequence_Fast_ITEMS(<object>record)
        if not (plain_values(self.pair_column, items + 1, 1, at) and plain_keys(self.keys, items, 1)):
            return False
        self.keys.length = at + 1
        self.position += 1
        return True

    cdef inline int take(self, object record) except -1:
        if self.pair_column is not None and self.take_pair(<PyObject*>record):
            return 0
        self.enter()
        try:
            if self.program is None or self.plain_rest or not self.read_compiled([record], 0, 1):
                self.plain_rest -= self.plain_rest > 0
                try:
                    self.read(record)
                except Exception as cause:
                    self.reject(record, cause)
        finally:
            self.leave()
        return 0

    cdef int reject(self, object record, object cause) except -1:
        self.incident = record, records.rejection(self.plan, record, self.position, self.step, cause)
        self.rejected += 1
        self.position += 1
        return 0

    async def read_async(self, items):
        try:
            async for record in items:
                self.take(record)
                if self.incident is not None or self.position >= self.wake_at:
                    return True
        except StopAsyncIteration:  # Cython's loop lets it out if `__anext__` is a plain function
            pass
        return False

    def read_iterator(self, iterator, Py_ssize_t limit):
        for record in iterator:
            self.take(record)
            limit -= 1
            if limit <= 0 or self.incident is not None:
                return True
        return False

    def read_list(self, list batch not None, Py_ssize_t start, Py_ssize_t stop):
        check_range(start, stop, stop)
        record = None
        self.enter()
        try:
            while start < stop and self.incident is None:
                if self.may_be_plain and self.plain_rest == 0:
                    record = EMPTY
                    start += self.read_plain(batch, start, stop)
                    continue
                if self.program is not None and self.plain_rest == 0 and start < len(batch):
                    record = EMPTY
                    start += self.read_compiled(batch, start, stop)
                    continue
                self.plain_rest -= self.plain_rest > 0
                sc_prefetch_records(batch, start)
                record = sc_list_item(batch, start, EMPTY)
                if record is EMPTY:  # a callback may shrink the batch
                    break
                self.read(record)
                start += 1
        except Exception as cause:
            if record is EMPTY:  # memory ran out, so raise rather than reject a record
                raise
            self.reject(record, cause)
        finally:
            self.leave()

    cdef Py_ssize_t read_compiled(self, list batch, Py_ssize_t start, Py_ssize_t stop) except -1:
        """Take a run of records through the program. If it fails for one, that one is next for `read`."""
        cdef Py_ssize_t tried = min(stop - start, len(batch) - start, self.plain_run), count
        if self.record_reader is None or self.record_reader.evaluator.capacity < tried:
            self.record_reader = ProgramReader(
                self.program, RECORD_LANES if tried > 1 else 1, len(self.inputs)
            )
        prefetch_records(batch, start, tried)
        count = self.record_reader.take_records(self, batch[start:start + tried])
        if count == tried:
            self.plain_run, self.failures = min(2 * self.plain_run, RECORD_LANES), 0
        else:  # where it keeps failing, trying costs more than it saves
            self.failures = 0 if count else self.failures + 1
            self.plain_run = min(2 * count + 2, RECORD_LANES)
            self.plain_rest = 1 if self.failures < 4 else 64
        return count

    def read_columns(self, Columns columns not None, Py_ssize_t start, Py_ssize_t stop):
        cdef Py_ssize_t lanes = max(1, min(stop - start, COLUMN_LANES))
        self.enter()
        try:
            if self.column_reader is None or self.column_reader.evaluator.capacity < lanes:
                self.column_reader = ProgramReader(self.plan.program, lanes, self.input_count)
            return self.column_reader.take_rows(self, columns, start, stop)
        finally:
            self.leave()

    def read_unboxed(
        self, Columns columns not None, Py_ssize_t start, Py_ssize_t stop, table, Py_ssize_t limit
    ):
        self.enter()
        try:
            if self.column_reader is None or self.column_reader.evaluator.capacity < COLUMN_LANES:
                self.column_reader = ProgramReader(self.plan.program, COLUMN_LANES, self.input_count)
            self.renew_horizon()
            self.reserve_rows(stop - start if table is None else COLUMN_LANES)
            if table is None and 0 < 8 * self.keys.length < self.last_length:  # the rest may be as long
                key_bytes = min(self.keys.arena.size // self.keys.length, <size_t>256)
                reserve(&self.keys.arena, key_bytes * self.last_length * 9 // 8)
            folding = None if table is None else folding_into(table, self)
            return self.column_reader.take_unboxed_rows(self, columns, start, stop, folding, limit)
        finally:
            self.leave()

    def expect(self, Py_ssize_t rows):
        check_range(0, rows, 1 << 32)
        self.last_length = rows

    cdef Values values_of(self, object column):
        if column is None:
            return None
        check_range(column, column + 1, self.input_count)
        return (<InputColumn>self.inputs[column]).values

    cdef void forget_rows(self) noexcept nogil:
        """Empty a block that holds no objects, and keep its memory."""
        cdef Py_ssize_t number
        self.keys.length = self.keys.arena.size = 0
        for number in range(self.input_count):
            (<InputColumn>self.input_at(number)).values.texts.buffer.size = 0

    def is_late(self, int64_t time):
        return self.comes_late(time)

    def judge(self, Ints times not None):
        cdef Ints verdicts = new_ints(times.length)
        cdef Py_ssize_t at
        for at in range(times.length):
            if self.comes_late(times.items()[at]):
                verdicts.items()[at] = -1
                self.late += 1
            else:
                verdicts.items()[at], self.highest = at, max(self.highest, times.items()[at])
        return verdicts

    cdef Py_ssize_t read_plain(self, list batch, Py_ssize_t start, Py_ssize_t stop) except -1:
        """Take a run of plain records. Its length follows recent runs, so a failed try wastes little."""
        cdef Py_ssize_t tried = min(stop - start, len(batch) - start, self.plain_run), count = 0
        if tried > 0 and self.keys.objects is None:
            self.reserve_rows(tried)
            count = self.take_plain(batch, start, tried)
        if count and count == tried:
            self.plain_run = min(2 * self.plain_run, PLAIN_RUN)
        else:
            self.plain_run, self.plain_rest = max(count, 8), 1 if count >= 8 else 32
        return count

    cdef Py_ssize_t take_plain(self, list given, Py_ssize_t start, Py_ssize_t count) except -1:
        """Later records are prefetched a few at a time, so that they arrive during the passes."""
        cdef PyObject** batch = PySequence_Fast_ITEMS(given) + start
        cdef Py_ssize_t quarter = count + 3 >> 2
        cdef PyObject* fields[PLAIN_RUN]
        cdef PyObject* picked[PLAIN_RUN]
        cdef PyObject** values = batch
        cdef Py_ssize_t first = self.keys.length, at
        cdef int64_t* times = self.times.items() + first if self.timed else NULL
        cdef int64_t highest = self.highest
        cdef InputColumn column
        cdef FieldReader last = None
        prefetch_records(given, start, quarter)
        count = plain_shapes(batch, count, self.shape)
        if self.value_reader is not None:
            values, count = picked, plain_fields(self.value_reader, batch, count, picked)
        prefetch_records(given, start + quarter, quarter)
        for column in self.inputs:
            if column.reader is not None and (last is None or column.reader.field is not last.field):
                last, count = column.reader, plain_fields(column.reader, values, count, fields)
            count = plain_values(column, values if column.reader is None else fields, count, first)
        prefetch_records(given, start + 2 * quarter, quarter)
        if self.timed:
            count = plain_fields(self.time_reader, batch, count, fields)
            count = self.surely_on_time(times, plain_times(self.timestamps, fields, count, times))
        prefetch_records(given, start + 3 * quarter, quarter)
        count = plain_keys(self.keys, fields, plain_fields(self.key_reader, batch, count, fields))
        for at in range(count if self.timed else 0):
            highest = max(highest, times[at])
        for at in range(count if self.numbered else 0):
            self.places.items()[first + at] = self.first_place + self.position + at
        self.highest = highest
        self.keys.length += count
        self.position += count
        return count

    cdef Py_ssize_t surely_on_time(self, const int64_t* times, Py_ssize_t count) except -1:
        """How many leading times are neither late nor too far ahead, judged with no calendar or clock."""
        cdef int64_t highest = self.highest, watermark
        cdef Py_ssize_t at
        for at in range(count):
            watermark = max(highest - self.max_delay, self.floor)
            if times[at] > self.horizon:
                return at
            if times[at] < watermark and self.windowed:
                if self.grid is None or self.grid.calendar is not None:
                    return at
                if self.grid.earliest_end(times[at]) <= watermark:
                    return at
            highest = max(highest, times[at])
        return count

    cdef inline int read(self, object record) except -1:
        cdef Py_ssize_t at = self.keys.length, number
        cdef int64_t time = 0
        self.reserve_rows(1)
        self.uncompiled += self.program is not None
        if self.where is not None or type(record) is not tuple or len(<tuple>record) != 2:
            if not self.screen(record):
                self.filtered += 1
                self.position += 1
                return 0
        self.step = AT_KEY
        key = self.composite_key(record) if self.composite else self.key_reader.read(record)
        cdef bint encoded = self.keys.objects is None and self.keys.encode(key)
        if not encoded:
            hash(key)
            key = canonical(key)
        self.step = AT_VALUE
        value = record if self.value_reader is None else self.value_reader.read(record)
        for number in range(len(self.inputs)):
            self.step = number
            (<InputColumn>self.inputs[number]).put(at, value)
        if self.timed:
            self.step = AT_TIMESTAMP
            time = self.time_of(record)
            if self.comes_late(time):
                if self.report_late:
                    self.incident = record, None
                self.late += 1
                self.position += 1
                return 0
        return self.keep(key, encoded, time)

    cdef inline int keep(self, object key, bint encoded, int64_t time) except -1:
        """Add the row whose inputs are written, and whose key is too if it is `encoded`."""
        cdef Py_ssize_t at = self.keys.length
        if self.timed:
            self.times.items()[at], self.highest = time, max(self.highest, time)
        if self.numbered:
            self.places.items()[at] = self.first_place + self.position
        if encoded:
            self.keys.length += 1
        else:
            self.keys.append_object(key)
        self.position += 1
        return 0

    cdef bint screen(self, object record) except -1:
        """Whether `where` keeps the record, which must then have the shape that is assumed."""
        self.step = AT_WHERE
        if type(record) is MALFORMED:
            raise ValueError
        if self.where is not None and not self.where(record):
            return False
        self.step = AT_SHAPE
        if self.shape != FREE and (
            type(record) is not self.checked_type or self.shape == PAIR and len(record) != 2
        ):
            records.check_shape(record, self.shape)
            self.checked_type = type(record)
        return True

    cdef tuple composite_key(self, object record):
        return tuple([(<FieldReader>reader).read(record) for reader in self.key_readers])

    cdef inline int64_t time_of(self, object record) except? -1:
        if self.time_reader is None:
            return self.given_time()
        return self.checked_time(self.time_reader.read(record))

    cdef inline int64_t checked_time(self, object stamp) except? -1:
        cdef int64_t time = self.timestamps.of_object(stamp)
        if time > self.horizon and time > self.renew_horizon():
            raise records.too_far_ahead(time, self.plan.max_future)
        return time

    cdef int64_t given_time(self) except? -1:
        cdef int64_t time = self.clock.of_object(self.now()) if self.stamp == BEGIN else self.stamp
        return max(time, self.floor) if self.arrival else time

    cdef int64_t renew_horizon(self) except? -1:
        if self.plan.max_future is not None:
            self.horizon = self.clock.of_object(self.now()) + self.plan.max_future
        return self.horizon

    cdef bint take_if_on_time(self, Py_ssize_t first, Py_ssize_t count) except -1 nogil:
        """Note the times of these rows, if none is late in any order, or if they are in order."""
        cdef const int64_t* times = self.times.items() + first
        cdef int64_t lowest = END, highest = BEGIN, before = self.highest
        cdef bint goes_back = False
        cdef Py_ssize_t at
        for at in range(count):
            goes_back |= times[at] < highest
            lowest, highest = min(lowest, times[at]), max(highest, times[at])
        self.highest = max(before, highest) if goes_back else before
        if count and self.comes_late(lowest):
            self.highest = before
            return False
        self.highest, self.lowest = max(before, highest), min(self.lowest, lowest)
        return True

    cdef inline bint comes_late(self, int64_t time) except -1 nogil:
        cdef int64_t watermark = max(self.highest - self.max_delay, self.floor)
        if not self.windowed or time >= watermark:
            return False
        return self.grid is None or self.grid.earliest_end(time) <= watermark
