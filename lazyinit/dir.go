package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

const (
	// generationLink is what the kubelet re-points to update a volume atomically.
	generationLink = "..data"
	maxDirBytes    = 4 << 20
	maxDirEntries  = 1024
)

// FromDir returns a source that reads a mounted Secret, ConfigMap or projected
// volume, on the schedule of [FromFunc]. Each file is a key, named by its
// slash-separated path below dir. An absent or empty directory is
// [ErrNoCredentials]; one with more than 1,024 entries or 4 MiB is refused.
//
// It follows the kubelet's swap of the ..data link, and reads all keys of a volume
// from one generation. Volumes and files that are mounted below dir are read too.
// A directory without that link is read file by file, with no such promise. The
// kubelet never updates a subPath mount.
func FromDir(dir string, interval time.Duration) Source {
	if dir == "" {
		return Source(feed.Misused("FromDir: dir is empty"))
	}
	return polled("FromDir", "directory "+dir, func(ctx context.Context) (map[string][]byte, error) {
		return readGeneration(ctx, dir, os.ReadDir)
	}, interval)
}

type listFunc = func(dir string) ([]fs.DirEntry, error)

func readGeneration(ctx context.Context, dir string, list listFunc) (map[string][]byte, error) {
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: the directory does not exist", ErrNoCredentials)
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, errors.New("it is a file; give the directory that holds it")
	}
	for ctx.Err() == nil {
		files := dirReader{list: list, generations: map[string]string{}, data: map[string][]byte{}}
		err := files.readVolume(dir, "")
		// The kubelet deletes the old generation after the swap, so whatever was
		// read across one may be incomplete.
		if files.swapped() {
			continue
		}
		if err != nil {
			return nil, err
		}
		return files.data, nil
	}
	return nil, ctx.Err()
}

// generation returns the directory that holds the files now.
func generation(dir string) string {
	target, err := os.Readlink(filepath.Join(dir, generationLink))
	switch {
	case err != nil:
		return dir
	case filepath.IsAbs(target):
		return target
	default:
		return filepath.Join(dir, target)
	}
}

type dirReader struct {
	list           listFunc
	generations    map[string]string // by directory, as they were read
	data           map[string][]byte
	entries, bytes int
}

func (r *dirReader) swapped() bool {
	for dir, read := range r.generations {
		if generation(dir) != read {
			return true
		}
	}
	return false
}

// readVolume reads a directory, which may be a volume of its own.
func (r *dirReader) readVolume(dir, prefix string) error {
	root := generation(dir)
	r.generations[dir] = root
	if err := r.readEntries(root, prefix, false); err != nil || root == dir {
		return err
	}
	// Beside the kubelet's links lies what was mounted inside the volume.
	return r.readEntries(dir, prefix, true)
}

func (r *dirReader) readEntries(dir, prefix string, skipLinks bool) error {
	entries, err := r.list(dir)
	if err != nil {
		return err
	}
	if skipLinks {
		entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
			return entry.Type()&fs.ModeSymlink != 0 || isKubelets(entry)
		})
	}
	if r.entries += len(entries); r.entries > maxDirEntries {
		return fmt.Errorf("it has more than %d entries; give a directory that holds only credentials", maxDirEntries)
	}
	for _, entry := range slices.DeleteFunc(entries, isKubelets) {
		read := r.readFile
		if entry.IsDir() {
			read = r.readVolume
		}
		if err := read(filepath.Join(dir, entry.Name()), keyPath(prefix, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// Keys may start with one dot, but two are the kubelet's own.
func isKubelets(entry fs.DirEntry) bool { return strings.HasPrefix(entry.Name(), "..") }

func (r *dirReader) readFile(name, key string) error {
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return nil // A dangling link, such as an editor's lock.
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return nil // Opening a pipe would block.
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, int64(maxDirBytes-r.bytes+1)))
	if err != nil {
		return err
	}
	if r.bytes += len(content); r.bytes > maxDirBytes {
		return fmt.Errorf("it holds more than %d MiB; give a directory that holds only credentials", maxDirBytes>>20)
	}
	r.data[key] = content
	return nil
}
