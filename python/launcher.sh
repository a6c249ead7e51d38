#!/bin/sh
# A wheel's `infer`. It becomes the real command, which lies in the package, so Python never starts.

# Names the package of the first library that the command needs and the system lacks.
check_libraries() {
    found=$(LD_TRACE_LOADED_OBJECTS=1 "$1/bin/infer" --version)
    case $found in *" => not found"*) ;; *) return ;; esac
    found=${found%% => not found*}
    file=${found##*[[:space:]]}
    while read -r _ _ library debian _; do
        [ "$library" = "${file%.so.*}" ] || continue
        echo "infer: the system library $file is missing; install it with" \
            "\`sudo apt install $debian${file##*.}\` or \`sudo dnf install '$file()(64bit)'\`" >&2
        exit 1
    done <"$1/system_packages.txt"
}

# One wheel serves every Python, so its folder is known only now. The last is `pip --target`'s.
self=$(command -p readlink -f -- "$0")
prefix=${self%/*/*}
record=infer-@PROJECT_VERSION@.dist-info
for path in "$prefix"/lib*/python3*/*-packages/"$record" "$prefix/$record"; do
    package=${path%/*}/infer
    if [ -x "$package/bin/infer" ]; then
        check_libraries "$package"
        exec "$package/bin/infer" "$@"
    fi
done
echo "infer: its Python package is not under $prefix; use \`python -m infer\`" >&2
exit 1
