foreach(folder IN ITEMS common calls payloads commands)
  add_subdirectory(${folder})
endforeach()
