package safe

import (
	"hash/fnv"
	"iter"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	maxDepth = 64

	// utilruntime.HandleCrash ends here, panicking again with the same value.
	handleCrash = "k8s.io/apimachinery/pkg/util/runtime.handleCrash"
)

var ownPackage = reflect.TypeFor[Option]().PkgPath()

// A stack holds program counters, and resolves most of them only on demand.
type stack struct {
	pcs     []uintptr
	skip    int           // frames above site: the recovery and the runtime
	site    runtime.Frame // the code that panicked
	entry   runtime.Frame // the call into site's package, unless made by this one
	exiting bool          // unwinding for runtime.Goexit rather than for a panic
}

// captureStack must be called below a deferred function. Go runs those on top
// of the frames it is unwinding, so the panic site is still there.
func captureStack() stack {
	var buf [maxDepth]uintptr
	s := stack{pcs: slices.Clone(buf[:runtime.Callers(3, buf[:])])}

	unwinding := false
	depth := -1
	for frame := range resolve(s.pcs) {
		depth++
		pkg := packageOf(frame.Function)
		switch {
		case !unwinding:
			unwinding = frame.Function == "runtime.gopanic" || frame.Function == "runtime.Goexit"
			s.exiting = frame.Function == "runtime.Goexit"
		case isRuntimePackage(pkg) || pkg == "reflect" || strings.HasPrefix(pkg, "internal/"):
		case frame.Function == handleCrash && s.site.PC == 0:
			unwinding = false // the first panic is further down
		case s.site.PC == 0:
			s.site, s.skip = frame, depth
		case pkg == ownPackage:
			return s
		case pkg != packageOf(s.site.Function):
			s.entry = frame
			return s
		}
	}
	return s
}

// frames yields the frames from the panic site outwards.
func (s *stack) frames() iter.Seq[runtime.Frame] {
	return func(yield func(runtime.Frame) bool) {
		skip := s.skip
		for frame := range resolve(s.pcs) {
			if skip--; skip < 0 && !yield(frame) {
				return
			}
		}
	}
}

// fingerprint includes the entry frame so that two callers of one helper, such
// as resource.MustParse, are two faults and neither hides the other in the log.
func (s *stack) fingerprint(value any) uint64 {
	text := make([]byte, 0, 512)
	if value != nil {
		text = append(text, reflect.TypeOf(value).String()...)
	}
	for _, frame := range []*runtime.Frame{&s.site, &s.entry} {
		text = append(append(text, ' '), packageOf(frame.Function)...)
		text = append(append(text, '/'), path.Base(frame.File)...)
		text = strconv.AppendInt(append(text, ':'), int64(frame.Line), 10)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(text)
	return hash.Sum64()
}

func resolve(pcs []uintptr) iter.Seq[runtime.Frame] {
	return func(yield func(runtime.Frame) bool) {
		frames := runtime.CallersFrames(pcs)
		for more := len(pcs) > 0; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); !yield(frame) {
				return
			}
		}
	}
}

// packageOf returns the import path in a name such as "a.io/b/c.(*T).Method".
func packageOf(function string) string {
	start := strings.LastIndexByte(function, '/') + 1
	if dot := strings.IndexByte(function[start:], '.'); dot >= 0 {
		return function[:start+dot]
	}
	return function
}

func isRuntimePackage(pkg string) bool {
	return pkg == "runtime" || strings.HasPrefix(pkg, "internal/runtime/")
}
