# shellcheck shell=bash
# Completes the commands and options that the program's own help lists, and otherwise file names.

# _gpussl_key PROGRAM PREVIOUS prints the choices for a word of `gpussl key` that is no option.
_gpussl_key() {
  local at folder=/var/lib/gpussl/keys
  if [ "$COMP_CWORD" = 2 ]; then
    "$1" key --help | sed -n 's/^\(usage:\)\? *gpussl key \([a-z]\+\).*/\2/p'
  elif [ "$2" = --type ]; then
    "$1" key --help | sed -n '/^  --type/{s/.*TYPE//; s/,//g; p}'
  elif [[ $2 = --allow || ${COMP_WORDS[2]} =~ ^(allow|deny)$ && $2 = "${COMP_WORDS[3]}" && $2 != -* ]]; then
    compgen -u
  elif [[ $2 != --* ]]; then
    for ((at = 3; at < COMP_CWORD; at++)); do
      [ "${COMP_WORDS[at - 1]}" != --keys ] || folder=${COMP_WORDS[at]}
    done
    # compgen would expand anything else that a file's name has.
    compgen -G "$folder/*.key" | sed -n 's#.*/\([[:alnum:]._-]\+\)\.key$#\1#p'
  fi
}

_gpussl() {
  local word=$2 choices=
  if [ "$COMP_CWORD" = 1 ] && [[ $1 = *-mpi ]]; then
    choices="decrypt sign"
  elif [ "$COMP_CWORD" = 1 ]; then
    choices=$("$1" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p')
  elif [[ $word = -* ]]; then
    choices="--help $("$1" "${COMP_WORDS[1]}" --help | sed -n 's/^  \(--[a-z-]\+\).*/\1/p')"
  elif [ "${COMP_WORDS[1]}" = key ]; then
    choices=$(_gpussl_key "$1" "$3")
  elif [ "${COMP_WORDS[1]}" = fleet ] && [ "$COMP_CWORD" = 2 ]; then
    choices=$("$1" fleet --help | sed -n 's/^\(usage:\)\? *gpussl fleet \([a-z]\+\).*/\2/p')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _gpussl gpussl gpussl-mpi
